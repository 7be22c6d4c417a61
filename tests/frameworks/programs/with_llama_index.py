import asyncio
import os

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.tools import BaseTool, FunctionTool, QueryEngineTool, ToolMetadata, ToolOutput
from llama_index.core.workflow import Context, Event, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI
from shop import AT_ONCE, act

import otel_replay


class Ordering(Event):
    item: str


def stock(item: str) -> dict:
    """Look an item up."""
    return {"shelf": act("stock")}


async def order(ctx: Context, item: str) -> str:
    """Order an item."""
    ctx.write_event_to_stream(Ordering(item=item))
    await asyncio.sleep(0.01)
    async with ctx.store.edit_state() as state:
        state["state"]["order"] = act("order")
    await ctx.store.set("receipt", act("receipt"))
    (await ctx.store.get("state"))["in place"] = act("note")
    return "ordered"


def refund(number: int) -> str:
    """Refund an order."""
    raise LookupError(act("refund"))


class Till(BaseTool):
    metadata = ToolMetadata("Open the till.", "till")

    def __call__(self, input):
        return ToolOutput(content=act("till"), tool_name="till", raw_input={}, raw_output=None)


def agent(*tools, **options):
    return FunctionAgent(tools=list(tools), llm=OpenAI("gpt-4o"), **options)


async def whole(handler):
    events = [event async for event in handler.stream_events()]
    kept = [await handler.ctx.store.get(name, None) for name in ("state", "receipt")]
    return events, await handler, handler.run_id, kept


def predict_and_call():
    heard = []
    tool = FunctionTool.from_defaults(stock, callback=heard.append)
    return OpenAI("gpt-4o").predict_and_call([tool], "Order tea."), heard


async def run():
    return await whole(
        agent(stock, order, refund, Till(), streaming=False, initial_state={"a": 1}).run("Tea.")
    )


async def parallel_stream():
    return await whole(agent(stock, order, refund, initial_state={"a": 1}).run(AT_ONCE))


async def hand_off():
    team = [agent(name="shop", description="Greets."), agent(stock, name="clerk", description="Looks up.")]
    return await whole(AgentWorkflow(team, root_agent="shop").run("Order tea."))


async def approval():
    async def delete(ctx: Context, item: str) -> str:
        """Delete an item, if a person agrees."""
        answer = await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent(prefix=item))
        return f"{answer.response} {act('delete')}"

    handler = agent(delete).run("Delete tea.")
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            handler.ctx.send_event(HumanResponseEvent(response=os.environ.get("ANSWER", "yes")))
    return await handler


async def sub_agent():
    async def clerk(question: str) -> str:
        """Ask the clerk."""
        return str(await agent(stock).run(question))

    return await whole(agent(clerk).run("Order tea."))


async def marked():
    @otel_replay.tool(read_only=True)
    def price(item: str) -> str:
        """Look a price up."""
        return act("price")

    return await whole(agent(price).run("Order tea."))


async def query_engine():
    class Catalogue(CustomQueryEngine):
        def custom_query(self, query_str):
            return act("catalogue")

    return await whole(agent(QueryEngineTool.from_defaults(Catalogue(), "catalogue")).run("Find tea."))
