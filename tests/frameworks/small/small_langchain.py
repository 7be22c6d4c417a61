from counter import act, outcome
from langchain_core.callbacks import BaseCallbackHandler, adispatch_custom_event, dispatch_custom_event
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, ToolException, base, tool

PACKAGES = ("langchain_core",)
PRIVATE = base, "_DirectlyInjectedToolArg"


@tool
def stock(item: str) -> str:
    """Look an item up."""
    dispatch_custom_event("looking", item)
    return act("stock")


@tool
async def order(item: str) -> str:
    """Order an item."""
    await adispatch_custom_event("ordering", item)
    return act("order")


@tool
def clerk(question: str) -> str:
    """Ask the clerk."""
    return RunnableLambda(act).invoke("clerk")


class Refund(BaseTool):
    name: str = "refund"
    description: str = "Refund an order."
    handle_tool_error: bool = True

    def _run(self, number: int, run_manager=None):
        act(f"refund with {type(run_manager).__name__}")
        raise ToolException("too late") if number else LookupError(number)


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_custom_event(self, name, data, **kwargs):
        self.heard.append((name, data))


async def main():
    listener = Listener()
    config = {"callbacks": [listener]}
    return [
        stock.invoke({"item": "tea"}, config),
        await order.ainvoke({"item": "tea"}, config),
        await outcome(order.ainvoke({})),
        clerk.invoke({"question": "Tea?"}),
        Refund().invoke({"number": 1}),
        await outcome(Refund().ainvoke({"number": 0})),
        listener.heard,
    ]


def things():
    return {"tool": stock, "own tool": Refund(), "method": Refund()._run, "function": Refund._run}
