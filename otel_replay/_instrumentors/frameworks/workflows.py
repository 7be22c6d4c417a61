"""Records the workflows under LlamaIndex's agents: what a tool asks of one, its run id and its order."""

from __future__ import annotations

import string
import sys
from typing import Any

from otel_replay._boundary import (
    Abort,
    Patcher,
    read,
    read_whole,
    replaying,
    require,
    require_parameters,
    tool_call,
)
from otel_replay._instrumentors.common.tool_effects import Effect, Handle, answered, offer, watch


async def _edit(store: Any, changed: dict[str, Any], removed: list[str]) -> None:
    async with store.edit_state() as state:
        for name in removed:
            del state._data[name]
        for name, value in changed.items():
            setattr(state, name, value)


async def _wait_again(ctx: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
    """Wait for the latest class of event with that qualified name."""
    classes = [sys.modules["workflows.events"].Event]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    awaited = [cls for cls in classes if cls.__qualname__ == name][-1]
    answered("wait_for_event", (await ctx.wait_for_event(awaited, *args, **kwargs)).model_dump())


EDIT = Effect(Handle.WORKFLOW_STORE, "edit", _edit)
_WAIT = Effect(Handle.WORKFLOW_CONTEXT, "wait", _wait_again)


def install(module: Any, patch: Patcher) -> None:
    """Patch `workflows.context.context`, and the modules that it has imported."""
    stores = sys.modules["workflows.context.state_store"]
    require(stores, "DictState._data", "InMemoryStateStore.edit_state", "InMemoryStateStore.get_state")
    require_parameters(stores.InMemoryStateStore._save_state, "state")
    require_parameters(module.Context.wait_for_event, "event_type")
    offer(patch, EDIT, _WAIT)
    watch(patch, Handle.WORKFLOW_STORE, stores.InMemoryStateStore, "set")
    patch.wrap(stores.InMemoryStateStore, "_save_state", _save_state)
    watch(patch, Handle.WORKFLOW_CONTEXT, module.Context, "write_event_to_stream")
    watch(patch, Handle.WORKFLOW_CONTEXT, module.Context, "send_event")
    patch.wrap(module.Context, "wait_for_event", _wait)

    named_tasks = sys.modules["workflows.runtime.types.named_task"]
    require_parameters(named_tasks.pick_highest_priority, "named_tasks", "done")
    patch.intercept(named_tasks.pick_highest_priority, _pick)
    patch.intercept(sys.modules["workflows.utils"]._nanoid, _run_id)
    patch.later("workflows.plugins.basic", lambda basic, _: require(basic, "basic_runtime._queues"))
    patch.later("workflows.runtime.control_loop.runner", _install_runner)


def _install_runner(module: Any, patch: Patcher) -> None:
    require(module._ControlLoopRunner, "adapter")
    patch.wrap(module._ControlLoopRunner, "run", _end_stream_on_abort)


def is_in_memory(store: Any) -> bool:
    """Whether `store` is a state store that lives and dies with its workflow."""
    if store is None:
        return False
    return isinstance(store, sys.modules["workflows.context.state_store"].InMemoryStateStore)


def fingerprint(value: Any) -> bytes:
    """Bytes that differ once `value` has changed."""
    return tool_call("", {"value": value}).body


async def _save_state(wrapped: Any, store: Any, args: Any, kwargs: Any) -> Any:
    """`edit_state`, `set_state` and `clear` all end here. Only the entries that changed are stored."""
    if not (bodies := EDIT.owners(store)):
        return await wrapped(*args, **kwargs)
    old, new = _entries(await store.get_state()), _entries(args[0])
    changed = {
        name: value
        for name, value in new.items()
        if name not in old or fingerprint(old[name]) != fingerprint(value)
    }
    with EDIT.happening(bodies, changed, sorted(old.keys() - new.keys())):
        return await wrapped(*args, **kwargs)


def _entries(state: Any) -> dict[str, Any]:
    """A state's declared fields, and the free entries that a `DictState` has besides."""
    return dict(vars(state)) | getattr(state, "_data", {})


async def _wait(wrapped: Any, ctx: Any, args: Any, kwargs: Any) -> Any:
    if not (bodies := _WAIT.owners(ctx)):
        return await wrapped(*args, **kwargs)
    rest = dict(kwargs)
    awaited = args[0] if args else rest.pop("event_type")
    with _WAIT.happening(bodies, awaited.__qualname__, *args[1:], **rest):
        event = await wrapped(*args, **kwargs)
        answered("wait_for_event", event.model_dump())
        return event


def _run_id(original: Any, /, *args: Any, **kwargs: Any) -> str:
    def stand_in(random: Any, last: str | None) -> str:
        return "".join(random.choices(string.ascii_letters, k=10))

    made = read_whole("nanoid", lambda: str(original(*args, **kwargs)), stand_in)
    if replaying():  # an earlier run of this tape in this process may still hold the id
        sys.modules["workflows.plugins.basic"].basic_runtime._queues.pop(made, None)
    return made


def _pick(original: Any, named_tasks: Any, done: Any) -> Any:
    """Record which of several finished steps is taken first, since that goes by their tasks' addresses."""
    task = original(named_tasks, done)
    if len(done) < 2:
        return task
    finished = {each.key: each.task for each in named_tasks if each.task in done}
    name = next(name for name in finished if finished[name] is task)
    return finished.get(read("finished step", name, lambda *_: name), task)


async def _end_stream_on_abort(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    """The runner ends its stream only for an `Exception`, so a reader would outwait a diverged replay."""
    try:
        return await wrapped(*args, **kwargs)
    except Abort:
        await runner.adapter.write_to_event_stream(sys.modules["workflows.events"].StopEvent())
        raise
