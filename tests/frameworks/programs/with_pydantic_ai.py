import asyncio
import os
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CustomEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolDefinition,
)
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema
from shop import AT_ONCE, Basket, act

import otel_replay

MODEL = "openai-chat:gpt-4o"


class Receipt(BaseModel):
    number: str


@dataclass(kw_only=True)
class Ordering(CustomEvent):
    item: str


def stock(item: str) -> dict:
    return {"shelf": act("stock")}


async def order(ctx: RunContext[Basket], item: str) -> Receipt:
    await ctx.emit(Ordering(item=item))
    await asyncio.sleep(0.01)
    ctx.deps.add(act("order"))
    return Receipt(number=ctx.deps.items[-1])


def refund(number: int) -> str:
    raise ModelRetry(act("refund"))


def agent(*tools, **options):
    return Agent(MODEL, tools=tools, deps_type=Basket, **options)


def whole(result):
    return result.output, result.all_messages_json(), result.usage


def run_sync():
    basket = Basket()
    return whole(agent(stock, order, refund, output_type=Receipt).run_sync("Order tea.", deps=basket)), basket


async def parallel():
    basket = Basket()
    return whole(await agent(stock, order, refund).run(AT_ONCE, deps=basket)), basket


async def stream_text():
    async with agent(stock, order).run_stream("Order tea.", deps=Basket()) as run:
        return [text async for text in run.stream_text()], run.all_messages_json()


async def parallel_events():
    async with agent(stock, order).run_stream_events(AT_ONCE, deps=Basket()) as events:
        return [event async for event in events]


async def enqueue():
    def remind(ctx: RunContext[Basket]) -> str:
        return ctx.enqueue(act("remind"))

    return whole(await agent(remind).run("Order tea."))


async def approval():
    def delete(ctx: RunContext[Basket], item: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return act("delete")

    careful = agent(delete, output_type=[str, DeferredToolRequests])
    first = await careful.run("Delete tea.")
    approved = DeferredToolResults(approvals={call.tool_call_id: True for call in first.output.approvals})
    return whole(await careful.run(message_history=first.all_messages(), deferred_tool_results=approved))


async def sub_agent():
    async def clerk(ctx: RunContext[Basket], question: str) -> str:
        return (await agent(stock).run(question, usage=ctx.usage)).output

    return whole(await agent(clerk).run("Order tea."))


async def own_toolset():
    class Till(AbstractToolset):
        id = "till"

        async def get_tools(self, ctx):
            validator = SchemaValidator(core_schema.any_schema())
            definition = ToolDefinition(name="open")
            return {
                "open": ToolsetTool(
                    toolset=self, tool_def=definition, max_retries=1, args_validator=validator
                )
            }

        async def call_tool(self, name, tool_args, ctx, tool):
            return act(name)

    return whole(await agent(toolsets=[Till()]).run("Open the till."))


async def marked():
    @otel_replay.tool(read_only=True)
    def price(ctx: RunContext[Basket], item: str) -> str:
        return act("price")

    return whole(await agent(price).run("Order tea."))


async def traced():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from pydantic_ai import InstrumentationSettings
    from pydantic_ai.capabilities import Instrumentation

    provider = TracerProvider()
    provider.add_span_processor(
        SimpleSpanProcessor(OTLPSpanExporter(f"{os.environ['PROVIDER_URL']}/v1/traces"))
    )
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    return (await agent(stock, capabilities=[tracing]).run("Order tea.")).output
