"""LangGraph's checkpoint ids, and what a tool can ask of its graph. The tools are LangChain's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_replay.boundary import QUIET, Patcher, classify
from otel_replay_instrumentors._seams import record_ids
from otel_replay_instrumentors._tools import answered, effect, owners, repeat, watch
from otel_replay_instrumentors.langchain import ambient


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
            # How often it wakes to pass output on is a race, with no bearing on the graph's state.
            classify(QUIET, "langgraph.pregel._runner")
        case "langgraph.types":
            _watch_interrupt(module, patch)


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
