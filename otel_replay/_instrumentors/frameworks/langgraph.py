"""Records LangGraph's checkpoint ids, the order of its threads, and what a tool asks of its graph.

The tools themselves are LangChain's.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
import threading
from concurrent.futures import Future
from contextlib import nullcontext
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay._boundary import (
    Patcher,
    Role,
    Scope,
    classify,
    current,
    enter,
    leave,
    require,
    require_parameters,
)
from otel_replay._boundary.requirements import Moved
from otel_replay._instrumentors.common.seams import Detour, record_ids
from otel_replay._instrumentors.common.tool_effects import Effect, Handle, answered, offer, watch
from otel_replay._instrumentors.frameworks.langchain import RUNTIME_KEY, SCRATCHPAD_KEY, current_config

_SEND_KEY = "__pregel_send"  # where a task's config has the function that writes to the graph's state
_WRITERS_MODULE = "langgraph.pregel.main"  # where each run of a graph defines its stream writer


def install(module: Any, patch: Patcher) -> None:
    """Patch one of LangGraph's modules, which come in separate packages."""
    match module.__name__:
        case "langgraph.checkpoint.base.id":
            record_ids(patch, module.uuid6, 6)
        case "langgraph.store.memory":
            # Any other store is outside the program: a skipped tool's writes to it stay skipped.
            watch(patch, Handle.LANGGRAPH_STORE, module.InMemoryStore, "batch")
            watch(patch, Handle.LANGGRAPH_STORE, module.InMemoryStore, "abatch")
        case "langgraph.prebuilt.tool_node":
            watch(patch, Handle.LANGGRAPH_TOOL_RUNTIME, module.ToolRuntime, "emit_output_delta")
        case "langgraph.runtime":
            _watch_stream(module, patch)
            patch.later("langgraph.pregel._runner", _install_runner)
        case "langgraph.types":
            _watch_interrupt(module, patch)


def _install_runner(module: Any, patch: Patcher) -> None:
    """Check the names that a running graph is read by, and record the order of its threads."""
    constants = importlib.import_module("langgraph._internal._constants")
    keys = constants.CONFIG_KEY_RUNTIME, constants.CONFIG_KEY_SCRATCHPAD, constants.CONFIG_KEY_SEND
    if keys != (RUNTIME_KEY, SCRATCHPAD_KEY, _SEND_KEY):
        raise Moved(f"a config no longer has {RUNTIME_KEY}, {SCRATCHPAD_KEY} and {_SEND_KEY}")
    if importlib.util.find_spec(_WRITERS_MODULE) is None:
        raise Moved(f"there is no {_WRITERS_MODULE}")
    require(importlib.import_module("langgraph._internal._scratchpad"), "PregelScratchpad.resume")
    # How often the runner wakes to pass output on is a race that no result depends on.
    classify(Role.QUIET, module.__name__)
    _name_commits(module.FuturesDict, patch)
    _order_output(importlib.import_module("langgraph._internal._queue").SyncQueue, patch)
    _watch_state(importlib.import_module("langgraph.pregel._algo"), patch)


def _name_commits(futures: Any, patch: Patcher) -> None:
    """Give each parallel node's commit a task of its own, whichever thread gets to it."""
    require_parameters(futures.on_done, "task", "fut")
    committers: WeakKeyDictionary[Any, Scope] = WeakKeyDictionary()

    def add(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        future, task = args
        if task is not None and isinstance(future, Future) and (scope := current()):
            committers[future] = scope.child("langgraph.commit")
        return wrapped(*args, **kwargs)

    def commit(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        token = enter(committers.pop(args[1], None) or current())
        try:
            return wrapped(*args, **kwargs)
        finally:
            leave(token)

    patch.wrap(futures, "__setitem__", add)
    patch.wrap(futures, "on_done", commit)


def _order_output(queue: Any, patch: Patcher) -> None:
    """Make a sync point of each item that a thread streams, labelled with its stream mode."""
    require_parameters(queue.put, "item")
    lock = threading.RLock()

    def put(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        if (scope := current()) is None:
            return wrapped(*args, **kwargs)
        mode = args[0][1]
        point = scope.name(f"langgraph.{mode}")
        with nullcontext() if scope.session.expect(scope, point) else lock:
            scope.session.reach(scope, point)
            return wrapped(*args, **kwargs)

    patch.wrap(queue, "put", put)


def _watch_stream(module: Any, patch: Patcher) -> None:
    """Make an effect of each chunk that a tool writes. Copies of a runtime share its writer."""
    require(module.Runtime, "stream_writer", "store", "context")
    written = Effect(Handle.LANGGRAPH_STREAM, "write", lambda writer, chunk: writer(chunk))

    def watched(function: FunctionType) -> Detour:
        def write(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
            with written.happening(written.owners(writer), *args, *kwargs.values()):
                return wrapped(*args, **kwargs)

        writer = Detour(function, write)
        return writer

    def create(wrapped: Any, _runtime: Any, args: Any, kwargs: Any) -> Any:
        writer = kwargs.get("stream_writer")
        if type(writer) is FunctionType and writer.__module__ == _WRITERS_MODULE:
            kwargs = {**kwargs, "stream_writer": watched(writer)}
        return wrapped(*args, **kwargs)

    offer(patch, written)
    patch.wrap(module.Runtime, "__init__", create)


def _watch_state(tasks: Any, patch: Patcher) -> None:
    """Make an effect of each write that a tool sends to the graph's state, as deepagents' files are."""
    require_parameters(tasks.patch_config, "config")

    def again(_task: Any, writes: Any) -> None:
        current_config()["configurable"][_SEND_KEY](writes)

    def send(wrapped: Any, task: Any, args: Any, kwargs: Any) -> Any:
        if not (bodies := sent.owners(task)):
            return wrapped(*args, **kwargs)
        writes = wrapped.also(list, *args)
        with sent.happening(bodies, writes):
            return wrapped(writes)

    def configure(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        given, scope = kwargs.get("configurable") or {}, current()
        if scope and scope.session.format > 1 and _SEND_KEY in given:
            watched = Detour(given[_SEND_KEY], send, given.get(SCRATCHPAD_KEY))
            kwargs = {**kwargs, "configurable": {**given, _SEND_KEY: watched}}
        return wrapped(*args, **kwargs)

    sent = Effect(Handle.LANGGRAPH_TASK, "send", again)
    offer(patch, sent)
    patch.wrap(tasks, "patch_config", configure)


def _watch_interrupt(module: Any, patch: Patcher) -> None:
    """Make an effect of each `interrupt` in a tool, and a step of the answer that resumes it."""
    require_parameters(module.interrupt, "value")

    def again(task: Any, value: Any, schema: Any) -> None:
        module.interrupt(value, **({"response_schema": schema} if schema else {}))
        answered("interrupt", task.resume)

    def interrupt(original: Any, value: Any, **kwargs: Any) -> Any:
        task = current_config().get("configurable", {}).get(SCRATCHPAD_KEY)
        if not (bodies := interrupted.owners(task)):
            return original(value, **kwargs)
        schema = kwargs.get("response_schema")
        if schema is not None and not isinstance(schema, dict):
            schema = sys.modules["pydantic"].TypeAdapter(schema).json_schema()
        with interrupted.happening(bodies, value, schema):
            answer = original(value, **kwargs)
            answered("interrupt", task.resume)
            return answer

    interrupted = Effect(Handle.LANGGRAPH_TASK, "interrupt", again)
    offer(patch, interrupted)
    patch.intercept(module.interrupt, interrupt)
