from dataclasses import dataclass

from counter import act
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    ToolDefinition,
    _uuid,
)
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

PACKAGES = ("pydantic_ai",)
PRIVATE = _uuid, "uuid7"


@dataclass
class Basket:
    last: str = ""


async def order(ctx: RunContext[Basket]) -> str:
    ctx.deps.last = act("order")
    ctx.enqueue("Thank them.")
    return "ordered"


async def refund(ctx: RunContext[Basket]) -> str:
    act(f"refund {ctx.retry}")
    if not ctx.retry:
        raise ModelRetry("Again.")
    return "refunded"


async def delete() -> str:
    act("delete")
    raise ApprovalRequired


class Till(AbstractToolset):
    id = "till"

    async def get_tools(self, ctx):
        validator = SchemaValidator(core_schema.any_schema())
        definition = ToolDefinition(name="open")
        return {
            "open": ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=validator)
        }

    async def call_tool(self, name, tool_args, ctx, tool):
        return act(name)


shop = Agent(TestModel(), tools=[order, refund], toolsets=[Till()], deps_type=Basket)
careful = Agent(TestModel(), tools=[delete], output_type=[str, DeferredToolRequests])


async def main():
    basket = Basket()
    result, paused = await shop.run("Tea.", deps=basket), await careful.run("Delete.")
    return result.output, len(result.all_messages()), basket, len(paused.output.approvals)


def things():
    return {"agent": shop, "toolset": FunctionToolset([order]), "own toolset": Till()}
