from dataclasses import dataclass

from counter import act
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph._internal import _constants
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

PACKAGES = ("langgraph", "langchain_core")
PRIVATE = _constants, "CONFIG_KEY_SCRATCHPAD"


@dataclass
class Basket:
    last: str = ""


@tool
def pay(runtime: ToolRuntime[Basket]) -> str:
    """Pay, if a person agrees."""
    act("ask")
    runtime.context.last = interrupt("Pay?")
    runtime.store.batch([PutOp(("receipts",), "last", {"paid": True})])
    runtime.stream_writer("paying")
    return act("pay")


def graph(**options):
    builder = StateGraph(MessagesState, context_schema=Basket)
    builder.add_node("tools", ToolNode([pay])).set_entry_point("tools")
    return builder.compile(**options)


def main():
    store, basket, thread = InMemoryStore(), Basket(), {"configurable": {"thread_id": "1"}}
    shop = graph(store=store, checkpointer=InMemorySaver())
    call = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    options = {"context": basket, "durability": "sync"}
    paused = shop.invoke({"messages": [call]}, thread, **options)["__interrupt__"][0].value
    streamed = list(shop.stream(Command(resume="yes"), thread, stream_mode="custom", **options))
    answer = shop.get_state(thread).values["messages"][-1].content
    return paused, streamed, answer, basket, store.get(("receipts",), "last").value


def things():
    writers = []
    builder = StateGraph(MessagesState).add_node("look", lambda _: writers.append(get_stream_writer()))
    builder.set_entry_point("look").compile().invoke({"messages": []})
    kept = {"graph": graph(), "store": InMemoryStore(), "interrupt": interrupt}
    return kept | {"node": ToolNode([pay]), "writers": writers}
