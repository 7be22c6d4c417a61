"""The workflows under LlamaIndex's agents: what a tool can ask of one, its run id and its order."""

from __future__ import annotations

import string
import sys
from typing import Any

from otel_replay._boundary import Abort, Patcher, read, read_whole, replaying, tool_call
from otel_replay._instrumentors.common.tool_steps import answered, effect, owners, repeat, watch


def install(module: Any, patch: Patcher) -> None:
    _watch_store(patch)
    _watch_context(module, patch)
    _follow_runs(patch)


def _watch_store(patch: Patcher) -> None:
    store = sys.modules["workflows.context.state_store"].InMemoryStateStore

    async def save(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        """The end of `edit_state`, `set_state` and `clear`. Only the entries that changed are stored."""
        runs = owners("InMemoryStateStore.edit", instance)
        old, new = (_entries(await instance.get_state()), _entries(args[0])) if runs else ({}, {})
        changed = {name: new[name] for name in new if name not in old or key(old[name]) != key(new[name])}
        with effect(runs, "InMemoryStateStore.edit", changed, sorted(old.keys() - new.keys())):
            return await wrapped(*args, **kwargs)

    async def edit(instance: Any, changed: dict[str, Any], removed: list[str]) -> None:
        async with instance.edit_state() as state:
            for name in removed:
                del state._data[name]
            for name, value in changed.items():
                setattr(state, name, value)

    watch(patch, store, "set")
    patch.wrap(store, "_save_state", save)
    repeat("InMemoryStateStore.edit", edit)


def _watch_context(module: Any, patch: Patcher) -> None:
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

    watch(patch, module.Context, "write_event_to_stream", "send_event")
    patch.wrap(module.Context, "wait_for_event", wait)
    repeat("Context.wait", wait_again)


def _follow_runs(patch: Patcher) -> None:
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
        name = next(name for name in finished if finished[name] is task)
        return finished.get(read("finished step", name, lambda *_: name), task)

    async def control(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
        try:
            return await wrapped(*args, **kwargs)
        except Abort:  # it ends the stream only for an Exception, and a reader would wait forever
            await runner.adapter.write_to_event_stream(sys.modules["workflows.events"].StopEvent())
            raise

    patch.later(
        "workflows.runtime.control_loop.runner",
        lambda found, _: patch.wrap(found._ControlLoopRunner, "run", control),
    )
    patch.intercept(sys.modules["workflows.runtime.types.named_task"].pick_highest_priority, pick)
    patch.intercept(sys.modules["workflows.utils"]._nanoid, run_id)


def _entries(state: Any) -> dict[str, Any]:
    return dict(vars(state)) | getattr(state, "_data", {})


def key(value: Any) -> bytes:
    return tool_call("", {"value": value}).body
