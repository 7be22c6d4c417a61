"""LlamaIndex's tools, what they can ask of their workflow, and its run ids."""

from __future__ import annotations

import functools
import string
import sys
from typing import Any

from otel_replay.boundary import QUIET, Patcher, classify, read, read_whole, replaying, tool_call
from otel_replay_instrumentors._seams import interpose, overrides
from otel_replay_instrumentors._tools import (
    ToolRun,
    answered,
    describe,
    effect,
    failsafe,
    is_step,
    owners,
    repeat,
    watch,
)

_CONTROL = "llama_index.core.agent.workflow."  # the hand-off


def install(module: Any, patch: Patcher) -> None:
    if module.__name__ == "workflows.context.context":
        _install_workflows(module, patch)
        return

    def function(way: Any, tool: Any, fn: Any) -> Any:
        if str(getattr(tool.real_fn, "__module__", "")).startswith(_CONTROL):
            return fn
        return lambda *args, **kwargs: way(_describe(tool, tool.real_fn, args, kwargs), fn, *args, **kwargs)

    def method(way: Any, wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool):
            return wrapped(*args, **kwargs)
        return way(_describe(tool, wrapped, args, kwargs), wrapped, *args, **kwargs)

    plain = module.FunctionTool
    interpose(patch, plain, "_fn", plain.call, functools.partial(function, ToolRun.run))
    interpose(patch, plain, "_async_fn", plain.acall, functools.partial(function, _arun))
    covers = [
        overrides(patch, "call", functools.partial(method, ToolRun.run), plain),
        overrides(patch, "acall", functools.partial(method, ToolRun.arun), plain),
    ]

    def adapt(original: Any, tool: Any) -> Any:
        adapted = original(tool)
        for cover in covers:
            cover(type(adapted))
        return adapted

    patch.intercept(module.adapt_to_async_tool, adapt)
    for cover in covers:
        cover(module.QueryEngineTool)
        cover(module.RetrieverTool)
    classify(QUIET, "llama_index_instrumentation")


@failsafe
def _describe(tool: Any, function: Any, args: Any, kwargs: Any) -> ToolRun:
    arguments = kwargs | ({"args": list(args)} if args else {})
    ctx = arguments.pop(getattr(tool, "ctx_param_name", None), None)
    handles = {"Context": ctx, "InMemoryStateStore": getattr(ctx, "store", None)}
    return describe(tool.metadata.name or "tool", arguments, function, tool=tool, handles=handles)


async def _arun(step: ToolRun, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A tool may also change the agent's state in place, with no call that could be repeated."""
    store: Any = step.handles.get("InMemoryStateStore")

    async def body() -> Any:
        before = _key(await store.get("state", None))
        try:
            return await function(*args, **kwargs)
        finally:
            if _key(state := await store.get("state", None)) != before:
                with effect([step], "InMemoryStateStore.edit", {"state": state}, []):
                    pass

    return await (
        step.arun(body) if hasattr(store, "_memory_storage") else step.arun(function, *args, **kwargs)
    )


def _install_workflows(module: Any, patch: Patcher) -> None:
    store = sys.modules["workflows.context.state_store"].InMemoryStateStore

    async def save(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        """The end of `edit_state`, `set_state` and `clear`. Only the entries that changed are stored."""
        runs = owners("InMemoryStateStore.edit", instance)
        old, new = (_entries(await instance.get_state()), _entries(args[0])) if runs else ({}, {})
        changed = {name: new[name] for name in new if name not in old or _key(old[name]) != _key(new[name])}
        with effect(runs, "InMemoryStateStore.edit", changed, sorted(old.keys() - new.keys())):
            return await wrapped(*args, **kwargs)

    async def edit(instance: Any, changed: dict[str, Any], removed: list[str]) -> None:
        async with instance.edit_state() as state:
            for name in removed:
                del state._data[name]
            for name, value in changed.items():
                setattr(state, name, value)

    async def wait(wrapped: Any, ctx: Any, args: Any, kwargs: Any) -> Any:
        if not (runs := owners("Context.wait", ctx)):
            return await wrapped(*args, **kwargs)
        rest = dict(kwargs)
        awaited = args[0] if args else rest.pop("event_type")
        with effect(runs, "Context.wait", awaited.__qualname__, *args[1:], **rest):
            event = await wrapped(*args, **kwargs)
            answered("wait_for_event", event.model_dump())
            return event

    async def wait_again(ctx: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
        classes = [sys.modules["workflows.events"].Event]
        for cls in classes:
            classes.extend(cls.__subclasses__())
        awaited = [cls for cls in classes if cls.__qualname__ == name][-1]
        answered("wait_for_event", (await ctx.wait_for_event(awaited, *args, **kwargs)).model_dump())

    def run_id(original: Any, *args: Any, **kwargs: Any) -> str:
        def stand_in(random: Any, last: str | None) -> str:
            return "".join(random.choices(string.ascii_letters, k=10))

        made = read_whole("nanoid", lambda: str(original(*args, **kwargs)), stand_in)
        if replaying():  # an earlier run of this tape in this process may still hold the id
            sys.modules["workflows.plugins.basic"].basic_runtime._queues.pop(made, None)
        return made

    def pick(original: Any, tasks: Any, done: Any) -> Any:
        """Of several finished steps it takes the first in a set of tasks, which goes by their addresses."""
        task = original(tasks, done)
        if len(done) < 2:
            return task
        finished = {each.key: each.task for each in tasks if each.task in done}
        key = next(key for key in finished if finished[key] is task)
        return finished.get(read("finished step", key, lambda *_: key), task)

    patch.intercept(sys.modules["workflows.runtime.types.named_task"].pick_highest_priority, pick)
    watch(patch, module.Context, "write_event_to_stream", "send_event")
    watch(patch, store, "set")
    patch.wrap(store, "_save_state", save)
    patch.wrap(module.Context, "wait_for_event", wait)
    patch.intercept(sys.modules["workflows.utils"]._nanoid, run_id)
    repeat("InMemoryStateStore.edit", edit)
    repeat("Context.wait", wait_again)


def _entries(state: Any) -> dict[str, Any]:
    return dict(vars(state)) | getattr(state, "_data", {})


def _key(value: Any) -> bytes:
    return tool_call("", {"value": value}).body
