import asyncio
import os
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler, adispatch_custom_event
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException, tool
from langchain_core.tracers import LangChainTracer
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from langsmith import Client
from shop import AT_ONCE, Basket, act

import otel_replay

THREAD = {"configurable": {"thread_id": "1"}}


def agent(*tools, **options):
    return create_agent(ChatOpenAI(model="gpt-4o"), tools, **options)


def ask(text="Order tea."):
    return {"messages": [{"role": "user", "content": text}]}


@tool
def stock(item: str) -> dict:
    """Look an item up."""
    get_stream_writer()({"looking": item})
    return {"shelf": act("stock")}


@tool(response_format="content_and_artifact")
async def order(item: str, count: int):
    """Order an item."""
    await adispatch_custom_event("ordering", {"item": item})
    await asyncio.sleep(0.01)
    get_stream_writer()({"ordered": count})
    return act("order"), (item, count)


class Refund(BaseTool):
    name: str = "refund"
    description: str = "Refund an order."
    handle_tool_error: bool = True

    def _run(self, number: int, run_manager=None):
        raise ToolException(act("refund"))


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_tool_start(self, serialized, input_str, *, run_id, **kwargs):
        self.heard.append(("start", input_str, run_id))

    def on_tool_end(self, output, *, run_id, **kwargs):
        self.heard.append(("end", output.content, run_id))


def invoke():
    listener = Listener()
    return agent(stock, Refund()).invoke(ask(), {"callbacks": [listener]}), listener.heard


def parallel_stream():
    return list(agent(stock, Refund()).stream(ask(AT_ONCE), stream_mode=["updates", "messages", "custom"]))


async def parallel_ainvoke():
    return await agent(stock, order, Refund()).ainvoke(ask(AT_ONCE))


async def parallel_astream():
    modes = ["updates", "messages", "custom"]
    return [part async for part in agent(stock, order).astream(ask(AT_ONCE), stream_mode=modes)]


async def events():
    return [event async for event in agent(stock, order).astream_events(ask())]


def state_and_store():
    class State(AgentState):
        receipt: str

    @tool
    def pay(runtime: ToolRuntime[Basket], state: Annotated[dict, InjectedState]) -> Command:
        """Pay."""
        receipt = act("pay")
        runtime.context.add(receipt)
        runtime.store.put(("receipts",), "last", {"number": receipt})
        runtime.stream_writer(receipt)
        message = ToolMessage(f"after {len(state['messages'])}", tool_call_id=runtime.tool_call_id)
        return Command(update={"receipt": receipt, "messages": [message]})

    store, basket = InMemoryStore(), Basket()
    graph = agent(pay, state_schema=State, store=store, checkpointer=InMemorySaver(), context_schema=Basket)
    result = graph.invoke(ask(), THREAD, context=basket)
    return result, basket, store.get(("receipts",), "last"), list(graph.get_state_history(THREAD))


def todo_list():
    return agent(stock, middleware=[TodoListMiddleware()]).invoke(ask())


def approval():
    @tool
    def delete(item: str) -> str:
        """Delete an item, if a person agrees twice."""
        return f"{interrupt(f'Delete {item}?')} {interrupt('Really?')} {act('delete')}"

    graph = agent(delete, checkpointer=InMemorySaver())
    answers = ["yes", os.environ.get("ANSWER", "really")]
    results = [graph.invoke(given, THREAD) for given in [ask(), *(Command(resume=a) for a in answers)]]
    return results, list(graph.get_state_history(THREAD))


@tool
def clerk(question: str) -> str:
    """Ask the clerk."""
    return agent(stock).invoke(ask(question))["messages"][-1].content


def sub_agent():
    return agent(clerk).invoke(ask())


def sub_agent_streamed():
    return list(agent(clerk).stream(ask(), stream_mode="messages", subgraphs=True))


def marked():
    @tool
    @otel_replay.tool(read_only=True)
    def price(item: str) -> str:
        """Look a price up."""
        return act("price")

    return price.invoke({"item": os.environ.get("ITEM", "tea")})


def traced():
    client = Client(api_url=f"{os.environ['PROVIDER_URL']}/langsmith", api_key="test")
    result = agent(stock).invoke(ask(), {"callbacks": [LangChainTracer(client=client)]})
    client.flush()
    return result


def lookalike():
    @tool
    def fetch() -> dict:
        """Fetch JSON that anyone may have written."""
        return {"otel_replay.effect": "Run.event", "args": [act("fetch"), 1], "kwargs": {}}

    return fetch.invoke({})


def streamed_then_marked():
    return list(agent(stock).stream(ask(), stream_mode=["custom", "updates"])), marked()


def undescribed():
    class Hints(dict):
        def get(self, *args):
            raise LookupError("the password is swordfish")

    @tool
    def pay() -> str:
        """Pay."""
        return act("pay")

    os.environ.pop("OTEL_REPLAY_FAULTS", None)  # as in production
    pay.metadata = {"mcp": Hints()}
    return pay.invoke({})


def generated_operations():
    def operations():
        yield PutOp(("receipts",), "last", {"number": act("receipt")})

    @tool
    def pay(runtime: ToolRuntime) -> str:
        """Pay."""
        runtime.store.batch(operations())
        return "paid"

    store = InMemoryStore()
    agent(pay, store=store).invoke(ask())
    return store.get(("receipts",), "last")
