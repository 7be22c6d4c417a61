"""Warm state changes nothing in a recording, and what a tape says of it can't make a replay run anything."""

import copy
import functools
import pickle
import sys
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Query
from fastapi.testclient import TestClient

import otel_replay
from otel_replay.errors import DamagedTape, Refused
from support.programs import Project

FORGED = """
    import dataclasses, json
    import ormsgpack, otel_replay
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from typing_extensions import TypedDict

    @dataclasses.dataclass
    class Marker:
        path: str

        def __post_init__(self):
            made.append(self.path)

    class State(TypedDict):
        note: object

    made, thread = [], {"configurable": {"thread_id": "1"}}
    builder = StateGraph(State).add_node("node", lambda state: {}).set_entry_point("node")
    graph = builder.compile(checkpointer=InMemorySaver())
    with otel_replay.record():
        graph.invoke({"note": "hello"}, thread)
    with otel_replay.record() as run:
        graph.get_state(thread)

    call = ormsgpack.packb(ormsgpack.Ext(0, ormsgpack.packb(["__main__", "Marker", "by msgpack"])))
    for row in (
        [{"~!": "tuple", "value": ["msgpack", "~!latin1 " + call.decode("latin-1")]}],
        [{"~!": "object", "class": "__main__:Marker", "fields": {"path": "by a constructor"}}],
    ):
        tape = otel_replay.load(run.trace_id)
        (found,) = [each for each in tape.inputs if b"hello" in each.content and "blobs" in each.name]
        found.content = json.dumps({"read": 1, "found": {"": row}}).encode()
        with otel_replay.replay(tape):
            print(type(graph.get_state(thread).values["note"]).__name__, made)
    """


@otel_replay.tool
def look(topic):
    return topic.upper()


@functools.lru_cache
def shout(topic):
    return look(topic)


@functools.cache
def depth(n):
    return n and depth(n - 1) + 1


class Shop:
    @functools.cached_property
    def motto(self):
        return look("motto")


@pytest.mark.full
def test_a_forged_checkpoint_is_data_and_calls_nothing(tmp_path):
    project = Project(tmp_path, "frameworks")
    project.write("forged.py", FORGED)
    assert project.python("forged.py").stdout == "tuple []\nMarker []\n"


@pytest.mark.parametrize("content", [b"[]", b'{"entry": "1"}', b"[[[1]], []]"])
def test_a_malformed_hit_is_a_damaged_tape(content):
    for _ in range(2):
        with otel_replay.record() as run:
            shout("tea")
    tape = otel_replay.load(run.trace_id)
    for found in tape.inputs:
        if found.kind == "cache" and found.name.startswith("trail") == content.startswith(b"[["):
            found.content = content
    with pytest.raises(DamagedTape), otel_replay.replay(tape):
        shout("tea")


@functools.cache
def expressions():
    return ["1 + 1"]


def test_a_forged_result_of_a_cached_function_is_not_run(tmp_path):
    for _ in range(2):
        with otel_replay.record() as run:
            expressions().append("2 + 2")
    tape, marker = otel_replay.load(run.trace_id), tmp_path / "ran"
    tape.own = False
    (found,) = [each for each in tape.inputs if each.kind == "cache"]
    found.content = found.content.replace(b"2 + 2", f"__import__('os').mkdir('{marker}')".encode())
    with pytest.raises(Refused, match="cached result of expressions"), otel_replay.replay(tape):
        eval(expressions()[1])
    assert not marker.exists()


def test_a_fork_keeps_the_hit_and_counts_no_step_for_it():
    @otel_replay.tool(read_only=True)
    def ask(text):
        calls.append(text)
        return len(calls)

    calls = []
    for _ in range(2):
        with otel_replay.record() as run:
            ask(shout("fork"))
    with otel_replay.replay(run.trace_id, fork_at=1) as fork:
        answer = ask(shout("fork"))
    with otel_replay.replay(fork.report.saved_as) as again:
        assert ask(shout("fork")) == answer
    assert again.report.exact
    assert calls == ["FORK"] * 3


@functools.lru_cache
def greeting(name: "Annotated[str, Query()]" = "you"):
    return f"hello {name}"


def test_fastapi_resolves_and_overrides_a_cached_dependency_from_before_instrument():
    app = FastAPI()
    app.get("/")(lambda text=Depends(greeting): text)  # noqa: B008
    with otel_replay.record():
        app.get("/later")(lambda text=Depends(greeting): text)  # noqa: B008
        client = TestClient(app)
        assert client.get("/?name=Ann").json() == client.get("/later?name=Ann").json() == "hello Ann"
        app.dependency_overrides[greeting] = lambda: "hi"
        assert client.get("/").json() == client.get("/later").json() == "hi"


def test_a_recursive_function_goes_as_deep_in_a_run():
    with otel_replay.record():
        assert depth(sys.getrecursionlimit() * 2 // 5) > 0


def test_an_object_with_a_cached_property_copies_and_pickles_as_before():
    with otel_replay.record():
        shop = Shop()
        assert shop.motto == "MOTTO"
        assert vars(pickle.loads(pickle.dumps(shop))) == vars(copy.copy(shop)) == {"motto": "MOTTO"}


def test_uninstrument_gives_the_native_wrappers_back():
    with otel_replay.record():
        shout("tea")
    otel_replay.uninstrument()
    assert type(shout) is type(depth) is type(functools.cache(look))
    assert type(vars(Shop)["motto"]) is functools.cached_property
