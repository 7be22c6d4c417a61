from dataclasses import dataclass

from agents import (
    Agent,
    ApplyPatchTool,
    Computer,
    ComputerTool,
    CustomTool,
    FunctionTool,
    Model,
    ModelResponse,
    RunContextWrapper,
    Runner,
    ShellTool,
    Usage,
    function_tool,
    tool,
)
from counter import act
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

PACKAGES = ("agents",)
PRIVATE = tool._FailureHandlingFunctionToolInvoker, "_get_wrapped_callable"
ITEM = TypeAdapter(ResponseOutputItem)
CLICK = {"type": "click", "x": 1, "y": 1, "button": "left"}
CALLS = [
    *({"type": "function_call", "name": name, "arguments": "{}"} for name in ("order", "refund", "till")),
    {"type": "function_call", "name": "order", "arguments": "no JSON"},
    {"type": "function_call", "name": "clerk", "arguments": '{"input": "Tea?"}'},
    {"type": "shell_call", "action": {"commands": ["ls"]}},
    {"type": "apply_patch_call", "operation": {"type": "create_file", "path": "a", "diff": "+a"}},
    {"type": "computer_call", "action": CLICK, "pending_safety_checks": []},
    {"type": "custom_tool_call", "name": "note", "input": "tea"},
]
TEXT = {"type": "output_text", "text": "Done.", "annotations": []}


class Scripted(Model):
    stream_response = None

    async def get_response(self, system_instructions, input, model_settings, tools, *args, **kwargs):
        done = [{"type": "message", "role": "assistant", "content": [TEXT]}]
        items = CALLS if tools and len(input) == 1 else done
        named = [
            item | {"id": f"i{n}", "call_id": f"c{n}", "status": "completed"} for n, item in enumerate(items)
        ]
        return ModelResponse([ITEM.validate_python(item) for item in named], Usage(), None)


@dataclass
class Basket:
    last: str = ""


@function_tool
async def order(ctx: RunContextWrapper[Basket]) -> str:
    ctx.context.last = act("order")
    return "ordered"


@function_tool
async def refund() -> str:
    raise LookupError(act("refund"))


async def open_till(ctx, arguments):
    return act("till")


def run_shell(request):
    return act("shell")


def take_note(ctx, text):
    return act("note")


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
    order,
    refund,
    FunctionTool("till", "Open the till.", {"type": "object", "properties": {}}, open_till),
    Agent("clerk", model=Scripted()).as_tool("clerk", "Ask the clerk."),
    ShellTool(executor=run_shell),
    ApplyPatchTool(editor=Editor()),
    ComputerTool(Screen()),
    CustomTool(name="note", description="Take a note.", on_invoke_tool=take_note),
]


async def main():
    basket = Basket()
    result = await Runner.run(Agent("shop", model=Scripted(), tools=tools), "Tea.", context=basket)
    return [item.get("output") for item in result.to_input_list()], basket


def things():
    return {each.name: each for each in tools} | {"agent": Agent("shop", tools=[tools[2]])}
