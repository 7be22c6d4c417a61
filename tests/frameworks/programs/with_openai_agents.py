import asyncio
import os

from agents import (
    Agent,
    ApplyPatchTool,
    Computer,
    ComputerTool,
    CustomTool,
    FunctionTool,
    RunContextWrapper,
    RunHooks,
    Runner,
    ShellTool,
    function_tool,
    set_trace_processors,
    set_tracing_disabled,
)
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor
from shop import AT_ONCE, Basket, act

import otel_replay


@function_tool
def stock(item: str) -> dict:
    return {"shelf": act("stock")}


@function_tool
async def order(ctx: RunContextWrapper[Basket], item: str) -> str:
    await asyncio.sleep(0.01)
    ctx.context.add(act("order"))
    return "ordered"


@function_tool
def refund(number: int) -> str:
    raise LookupError(act("refund"))


async def open_till(ctx, arguments):
    return act("till")


till = FunctionTool("till", "Open the till.", {"type": "object", "properties": {}}, open_till)


class Listener(RunHooks):
    def __init__(self):
        self.heard = []

    async def on_tool_end(self, context, agent, tool, result):
        self.heard.append((tool.name, result))


def agent(*tools, name="shop", **options):
    return Agent(name, model="gpt-4o", tools=list(tools), **options)


def whole(result):
    wrapper = result.context_wrapper
    ends = result.final_output, result.last_agent.name
    return ends, result.to_input_list(), result.raw_responses, wrapper.usage, wrapper.context


def run_sync():
    hooks = Listener()
    result = Runner.run_sync(agent(stock, order, refund, till), "Order tea.", context=Basket(), hooks=hooks)
    return whole(result), hooks.heard


async def parallel():
    hooks = Listener()
    result = await Runner.run(agent(stock, order, refund), AT_ONCE, context=Basket(), hooks=hooks)
    return whole(result), hooks.heard


async def parallel_stream():
    result = Runner.run_streamed(agent(stock, order), AT_ONCE, context=Basket())
    events = [
        getattr(event, "data", None) or getattr(event, "name", "") async for event in result.stream_events()
    ]
    return events, whole(result)


async def hand_off():
    return whole(await Runner.run(agent(handoffs=[agent(stock, name="clerk")]), "Order tea."))


async def sub_agent():
    return whole(await Runner.run(agent(agent(stock).as_tool("clerk", "Ask the clerk.")), "Order tea."))


async def sub_agent_streamed():
    heard = []
    clerk = agent(stock).as_tool("clerk", "Ask the clerk.", on_stream=lambda e: heard.append(e["event"].type))
    return whole(await Runner.run(agent(clerk), "Order tea.")), heard


async def approval():
    @function_tool(needs_approval=True)
    def delete(item: str) -> str:
        return act("delete")

    careful = agent(delete)
    first = await Runner.run(careful, "Delete tea.")
    state = first.to_state()
    state.approve(first.interruptions[0])
    return whole(await Runner.run(careful, state))


async def local_tools():
    class Editor:
        def create_file(self, operation):
            return act("create_file")

    class Screen(Computer):
        environment, dimensions = "browser", (8, 8)
        double_click = scroll = type = wait = move = keypress = drag = None

        def click(self, x, y, button):
            act("click")

        def screenshot(self):
            return act("screenshot")

    tools = [
        ComputerTool(Screen()),
        ShellTool(executor=lambda request: act("shell")),
        ApplyPatchTool(editor=Editor()),
        CustomTool(name="note", description="Take a note.", on_invoke_tool=lambda ctx, text: act("note")),
    ]
    return whole(await Runner.run(agent(*tools), "Use the machine."))


async def marked():
    @function_tool
    @otel_replay.tool(read_only=True)
    def price(item: str) -> str:
        return act("price")

    return whole(await Runner.run(agent(price), "Order tea."))


async def traced():
    exporter = BackendSpanExporter(api_key="test", endpoint=f"{os.environ['PROVIDER_URL']}/traces/ingest")
    processor = BatchTraceProcessor(exporter, schedule_delay=0.01)
    set_trace_processors([processor])
    set_tracing_disabled(False)
    result = await Runner.run(agent(stock), "Order tea.")
    processor.shutdown()
    return whole(result)
