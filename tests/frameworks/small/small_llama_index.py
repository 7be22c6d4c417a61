from counter import act, outcome
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.tools import AsyncBaseTool, FunctionTool, QueryEngineTool, ToolMetadata, ToolOutput
from llama_index.core.tools.calling import acall_tool, call_tool
from workflows import Context, Workflow, step, utils
from workflows.events import HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

PACKAGES = ("llama_index", "workflows")
PRIVATE = utils, "_nanoid"


def stock(item: str) -> str:
    """Look an item up."""
    return act("stock")


async def refund() -> str:
    """Refund an order."""
    raise LookupError(act("refund"))


async def order(ctx: Context) -> str:
    """Order, if a person agrees."""
    act("ask")
    answer = await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent())
    await ctx.store.set("state", {"answer": answer.response})
    async with ctx.store.edit_state() as state:
        state["receipt"] = act("order")
    (await ctx.store.get("state"))["in place"] = True
    return "ordered"


class Till(AsyncBaseTool):
    metadata = ToolMetadata("Open the till.", "till")

    def call(self, input):
        return ToolOutput(content=act(input), tool_name="till", raw_input={}, raw_output=None)

    async def acall(self, input):
        return self.call(input)


class Catalogue(CustomQueryEngine):
    def custom_query(self, query_str):
        return act("catalogue")


stocking, refunding, ordering = (FunctionTool.from_defaults(each) for each in (stock, refund, order))
catalogue = QueryEngineTool.from_defaults(Catalogue(), "catalogue")


class Shop(Workflow):
    @step
    async def sell(self, ctx: Context, event: StartEvent) -> StopEvent:
        output = await ordering.acall(ctx=ctx)
        return StopEvent([output.content, await ctx.store.get("state"), await ctx.store.get("receipt")])


async def main():
    handler = Shop().run()
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            handler.ctx.send_event(HumanResponseEvent(response="yes"))
    return [
        await handler,
        stocking.call("tea").content,
        await outcome(refunding.acall()),
        (await acall_tool(Till(), {"input": "till"})).content,
        call_tool(catalogue, {"input": "tea"}).content,
    ]


def things():
    return {"tool": stocking, "async tool": refunding, "own tool": Till(), "engine": catalogue}
