"""A later turn of a conversation that lives in memory replays in a process that has none of it."""

import re

import pytest

from support.warm_and_cold import WarmAndCold

pytestmark = pytest.mark.full

SOURCE = """
    import os
    from agents import SQLiteSession
    from langchain_core.caches import InMemoryCache
    from langchain_core.chat_history import InMemoryChatMessageHistory
    from langchain_core.embeddings import Embeddings
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import Generation
    from langchain_core.stores import InMemoryByteStore
    from langchain_core.tools import tool
    from langchain_core.vectorstores import InMemoryVectorStore
    from langgraph.cache.memory import InMemoryCache as NodeCache
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, ToolRuntime
    from langgraph.store.memory import InMemoryStore
    from langgraph.types import CachePolicy, Command, interrupt
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.workflow import Context
    from llama_index.llms.openai import OpenAI
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import ChatMemoryBuffer, Memory
    from smolagents import OpenAIModel, ToolCallingAgent
    from typing_extensions import TypedDict

    from net import fetch

    saver, other_saver, store = InMemorySaver(), InMemorySaver(), InMemoryStore()

    def answer(state):
        return {"messages": [AIMessage(fetch([each.content for each in state["messages"]]))]}

    def graph(node, **options):
        return StateGraph(MessagesState).add_node("node", node).set_entry_point("node").compile(**options)

    def thread(name):
        return {"configurable": {"thread_id": name}}

    def said(state):
        return [(each.id, each.content) for each in state["messages"]]

    chat, other_chat = graph(answer, checkpointer=saver), graph(answer, checkpointer=other_saver)

    def turns(turn):
        state = chat.invoke({"messages": [f"question {turn}"]}, thread("a"))
        return said(state), said(chat.get_state(thread("a")).values), said(chat.get_state(thread("a")).values)

    async def two_savers(turn):
        return [said(await each.ainvoke({"messages": ["hi"]}, thread("b"))) for each in (other_chat, chat)]

    def history(turn):
        chat.invoke({"messages": ["again"]}, thread("c"))
        return [(each.config, len(each.values["messages"])) for each in chat.get_state_history(thread("c"))]

    def approve(state):
        return {"messages": [AIMessage(fetch((interrupt("first?"), interrupt("second?"))))]}

    nested = graph(graph(approve), checkpointer=saver)

    def resumed_subgraph(turn):
        state = nested.invoke(Command(resume=f"yes {turn}") if turn else {"messages": ["pay"]}, thread("d"))
        return said(state), state.get("__interrupt__")

    def deleted(turn):
        state = chat.invoke({"messages": ["bye"]}, thread("e"))
        if turn == 1:
            saver.delete_thread("e")
        return said(state), bool(chat.get_state(thread("e")).values)

    def made_in_the_run(turn):
        own = graph(answer, checkpointer=InMemorySaver())
        return [said(own.invoke({"messages": ["hi"]}, thread("f"))) for _ in range(2)]

    def secret(turn):
        chat.update_state(thread("g"), {"messages": ["my key is " + os.environ["OPENAI_API_KEY"]]})

    @tool
    def note(runtime: ToolRuntime) -> str:
        \"""Take a note.\"""
        notes = runtime.store.search(("notes",))
        runtime.store.put(("notes",), str(len(notes)), {"text": fetch("note")})
        return "noted"

    noting = graph(ToolNode([note]), store=store)

    def long_term(turn):
        noting.invoke({"messages": [AIMessage("", tool_calls=[{"name": "note", "args": {}, "id": "1"}])]})
        return store.search(("notes",)), store.get(("notes",), "0"), store.list_namespaces()

    class Topic(TypedDict):
        text: str

    builder = StateGraph(Topic).set_entry_point("node")
    builder.add_node("node", lambda state: {"text": fetch(state)}, cache_policy=CachePolicy(ttl=600))
    cached_node = builder.compile(cache=NodeCache())

    def node_cache(turn):
        return cached_node.invoke({"text": "tea"})

    histories, one_history = {}, InMemoryChatMessageHistory()

    def chat_history(turn):
        if "ann" not in histories:
            histories["ann"] = InMemoryChatMessageHistory()
        if turn == 1:
            one_history.clear()
        for each in (histories["ann"], one_history):
            each.add_ai_message(fetch([message.content for message in each.messages]))
        return histories["ann"].messages, one_history.messages

    class Lengths(Embeddings):
        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

        def embed_query(self, text):
            return [1.0, len(text)]

    answers, blobs, vectors = InMemoryCache(), InMemoryByteStore(), InMemoryVectorStore(Lengths())

    def langchain_stores(turn):
        if not answers.lookup("prompt", "model"):
            answers.update("prompt", "model", [Generation(text=fetch("prompt"))])
        blobs.mset([(str(turn), fetch("blob").encode())])
        vectors.add_texts([fetch("text") * (turn + 1)])
        found = vectors.similarity_search("tea")
        return answers.lookup("prompt", "model"), blobs.mget(list(blobs.yield_keys())), found

    buffer = ChatMemoryBuffer.from_defaults(tokenizer_fn=str.split)

    def llama_index_buffer(turn):
        buffer.put(ChatMessage(content=fetch([message.content for message in buffer.get_all()])))
        return buffer.get_all()

    memories, sessions = {}, {}

    async def llama_index_memory(turn):
        if "ann" not in memories:
            memories["ann"] = Memory.from_defaults(session_id="ann", tokenizer_fn=str.split)
        memory = memories["ann"]
        await memory.aput(ChatMessage(content=fetch([each.content for each in await memory.aget_all()])))
        return [each.content for each in await memory.aget_all()]

    async def sqlite_session(turn):
        if "ann" not in sessions:
            sessions["ann"] = SQLiteSession("ann")
        session = sessions["ann"]
        await session.add_items([{"role": "user", "content": fetch(await session.get_items())}])
        return await session.get_items()

    llm = OpenAI(model="gpt-4o", api_base=os.environ["OPENAI_BASE_URL"], reuse_client=False)
    helper = FunctionAgent(tools=[], llm=llm)
    context = Context(helper)

    async def llama_index_context(turn):
        return str(await helper.run(f"question {turn}", ctx=context))

    smol = ToolCallingAgent([], OpenAIModel("m"), verbosity_level=-1)

    def smolagents_memory(turn):
        return smol.run(f"question {turn}", reset=False), len(smol.memory.steps)

    CASES = [turns, two_savers, history, resumed_subgraph, deleted, made_in_the_run, secret, long_term]
    CASES += [llama_index_context, llama_index_memory, sqlite_session, smolagents_memory]
    CASES += [node_cache, chat_history, langchain_stores, llama_index_buffer]

    def state():
        held = [saver.storage, saver.blobs, store._data, one_history.messages, blobs.store, buffer.get_all()]
        return repr((held, histories))
    """

CASES = re.findall(r"\w+", "".join(re.findall(r"CASES \+?= (\[.*\])", SOURCE)))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return WarmAndCold(tmp_path_factory.mktemp("conversations"), SOURCE, "frameworks")


@pytest.mark.parametrize("case", [case for case in CASES if case != "secret"])
def test_each_turn_replays_exactly_warm_and_cold(program, case):
    assert program.cold[case] == program.recorded[case]
    assert program.warm[case] == program.recorded[case]


def test_a_replay_makes_no_request_and_leaves_the_real_conversations_as_they_were(program):
    assert (program.repeated, program.after) == (0, program.before)


def test_a_tape_holds_a_conversation_once_however_often_it_is_read(program):
    inputs = program.inputs("turns", 2)
    assert inputs.count("question 0") == 1
    assert "recall from InMemorySaver" in inputs


def test_a_secret_in_a_checkpoint_is_redacted_and_the_replay_says_so(program):
    inputs = program.inputs("secret", 2)
    assert "my key is" in inputs
    assert program.project.settings["OPENAI_API_KEY"] not in inputs
    assert "in place of a secret" in program.cold["secret"][2]
