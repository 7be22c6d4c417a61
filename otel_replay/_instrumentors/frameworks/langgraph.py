"""LangGraph's checkpoint ids, and what a tool can ask of its graph. The tools are LangChain's."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay._boundary import Patcher, Role, Scope, classify, current, enter, leave
from otel_replay._instrumentors.common.seams import record_ids
from otel_replay._instrumentors.common.tool_steps import answered, effect, owners, repeat, watch
from otel_replay._instrumentors.frameworks.langchain import ambient


def install(module: Any, patch: Patcher) -> None:
    match module.__name__:
        case "langgraph.checkpoint.base.id":
            record_ids(patch, module.uuid6, 6)
        case "langgraph.store.memory":
            # Any other store is the outside: a skipped tool's writes to it stay skipped.
            watch(patch, module.InMemoryStore, "batch", "abatch")
        case "langgraph.prebuilt.tool_node":
            watch(patch, module.ToolRuntime, "emit_output_delta")
        case "langgraph.runtime":
            _watch_stream(module, patch)
            patch.later("langgraph.pregel._runner", _order_threads)
        case "langgraph.types":
            _watch_interrupt(module, patch)


def _order_threads(module: Any, patch: Patcher) -> None:
    """Outside asyncio, parallel nodes commit and stream from threads, in whatever order they get to it."""
    # How often the runner wakes to pass output on is a race that no result depends on.
    classify(Role.QUIET, module.__name__)
    committers: WeakKeyDictionary[Any, Scope] = WeakKeyDictionary()
    lock = threading.RLock()

    def add(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        future, task = args
        if task is not None and isinstance(future, Future) and (scope := current()):
            committers[future] = scope.child("langgraph.commit")
        return wrapped(*args, **kwargs)

    def commit(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        token = enter(committers.pop(args[1], None) or current())
        try:
            return wrapped(*args, **kwargs)
        finally:
            leave(token)

    def put(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if (scope := current()) is None:
            return wrapped(*args, **kwargs)
        point = scope.name(f"langgraph.{args[0][1]}")
        with nullcontext() if scope.session.expect(scope, point) else lock:
            scope.session.reach(scope, point)
            return wrapped(*args, **kwargs)

    patch.wrap(module.FuturesDict, "__setitem__", add)
    patch.wrap(module.FuturesDict, "on_done", commit)
    patch.wrap(importlib.import_module("langgraph._internal._queue").SyncQueue, "put", put)


def _watch_stream(module: Any, patch: Patcher) -> None:
    def watched(write: Callable[[Any], None]) -> Callable[[Any], None]:
        def writer(chunk: Any) -> None:
            with effect(owners("Stream.write", writer), "Stream.write", chunk):
                write(chunk)

        return writer

    def create(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        # The writer is a closure that each run of a graph makes, and that copies of its runtime share.
        if getattr(kwargs.get("stream_writer"), "__module__", "") == "langgraph.pregel.main":
            kwargs = {**kwargs, "stream_writer": watched(kwargs["stream_writer"])}
        return wrapped(*args, **kwargs)

    patch.wrap(module.Runtime, "__init__", create)
    repeat("Stream.write", lambda writer, chunk: writer(chunk))


def _watch_interrupt(module: Any, patch: Patcher) -> None:
    def interrupt(original: Any, value: Any, **kwargs: Any) -> Any:
        runs = owners("Task.interrupt", ambient().get("configurable", {}).get("__pregel_scratchpad"))
        if not runs:
            return original(value, **kwargs)
        schema = kwargs.get("response_schema")
        stored = schema if schema is None or isinstance(schema, dict) else _json_schema(schema)
        with effect(runs, "Task.interrupt", value, stored):
            answer = original(value, **kwargs)
            answered("interrupt", ambient()["configurable"]["__pregel_scratchpad"].resume)
            return answer

    def _json_schema(schema: Any) -> Any:
        return module.TypeAdapter(schema).json_schema()

    def again(task: Any, value: Any, schema: Any) -> None:
        module.interrupt(value, **({"response_schema": schema} if schema else {}))
        answered("interrupt", task.resume)

    patch.intercept(module.interrupt, interrupt)
    repeat("Task.interrupt", again)
