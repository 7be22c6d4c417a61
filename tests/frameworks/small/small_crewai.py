from counter import act, outcome
from crewai.events import crewai_event_bus
from crewai.events.base_events import BaseEvent
from crewai.tools import BaseTool, tool
from crewai.utilities.env import get_env_context
from crewai.utilities.task_output_storage_handler import TaskOutputStorageHandler

PACKAGES = ("crewai",)
PRIVATE = TaskOutputStorageHandler, "update"


class Looked(BaseEvent):
    type: str = "looked"


@tool
def stock(item: str) -> str:
    """Look an item up."""
    crewai_event_bus.emit(None, Looked())
    return act("stock")


class Order(BaseTool):
    name: str = "order"
    description: str = "Order an item."

    def _run(self, item: str):
        return act("order")

    async def _arun(self, item: str):
        raise LookupError(act("refuse"))


async def main():
    get_env_context()
    TaskOutputStorageHandler().reset()
    order = Order(max_usage_count=3)
    as_text = Order().to_structured_tool()
    return [
        stock.run(item="tea"),
        order.run(item="tea"),
        await outcome(order.arun(item="tea")),
        await outcome(order.arun()),
        as_text.invoke('{"item": "tea"}'),
        await as_text.ainvoke({"item": "tea"}),
        order.current_usage_count,
        as_text.current_usage_count,
    ]


def things():
    return {"tool": stock, "own tool": Order(), "structured": Order().to_structured_tool()}
