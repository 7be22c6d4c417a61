import warnings

from shop import AT_ONCE, act
from smolagents import CodeAgent, OpenAIServerModel, Tool, ToolCallingAgent, tool

import otel_replay


@tool
def stock(item: str) -> dict:
    """Look an item up.

    Args:
        item: Its name.
    """
    return {"shelf": act("stock")}


class Order(Tool):
    name = "order"
    description = "Order an item."
    inputs = {"item": {"type": "string", "description": "Its name."}}  # noqa: RUF012
    output_type = "string"

    def setup(self):
        act("setup")
        super().setup()

    def forward(self, item):
        return act("order")


def agent(*tools, kind=ToolCallingAgent, **options):
    return kind(tools=list(tools), model=OpenAIServerModel("gpt-4o"), return_full_result=True, **options)


def run():
    return agent(stock, Order()).run("Order tea.")


def parallel_stream():
    return list(agent(stock, Order(), stream_outputs=True).run(AT_ONCE, stream=True))


def code():
    script = "<code>found = stock('tea')</code>||<code>final_answer(order(item=found['shelf']))</code>"
    return agent(stock, Order(), kind=CodeAgent).run(f"SAY({script})YAS")


def sub_agent():
    return agent(managed_agents=[agent(stock, name="clerk", description="Looks up.")]).run("Order tea.")


def marked():
    with warnings.catch_warnings(action="ignore"):

        @tool
        @otel_replay.tool(read_only=True)
        def price(item: str) -> str:
            """Look a price up.

            Args:
                item: Its name.
            """
            return act("price")

    return agent(price).run("Order tea.")
