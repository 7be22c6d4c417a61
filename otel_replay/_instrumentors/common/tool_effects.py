"""What a tool's body asks of its framework, kept so that a replay which skips the body can ask again.

A body may stream an event, update the agent's state or pause for a person. Each such *effect* is
stored as a part of the tool's step, ahead of the result. An effect runs in the scope of the tool's
caller both times, so the ids and timestamps that the framework makes for it replay too.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from otel_replay._boundary import Call, OpenStep, Patcher, Scope, current, enter, leave, perform, tool_call

TAG = "otel_replay.effect"  # the key under which a stored effect has its name


class Handle(StrEnum):
    """The kinds of object that take a tool's effects. Tapes hold these values, so they never change."""

    LENT = "Lent"  # the members of the objects that any framework lends to a tool
    CREWAI_BUS = "Bus"
    LANGCHAIN_RUN = "Run"
    LANGGRAPH_STORE = "InMemoryStore"
    LANGGRAPH_STREAM = "Stream"
    LANGGRAPH_TASK = "Task"
    LANGGRAPH_TOOL_RUNTIME = "ToolRuntime"
    MCP_PROGRESS = "Progress"
    MCP_SESSION = "Session"
    OPENAI_AGENTS_CALL = "Call"
    PYDANTIC_AI_CONTEXT = "RunContext"
    WORKFLOW_CONTEXT = "Context"
    WORKFLOW_STORE = "InMemoryStateStore"


@dataclass(eq=False, slots=True)
class ToolBody:
    """The body of one call of a tool, as its effects see it."""

    name: str
    tool: object
    handles: dict[Handle, Any]
    caller: Scope | None
    step: OpenStep | None = None  # set while the body runs
    raised: Exception | None = None  # by its latest effect that failed or paused
    unheard: dict[str, object] = field(default_factory=dict)  # events that a skipped body will not send


_running: ContextVar[tuple[ToolBody, ...]] = ContextVar("otel_replay.tools", default=())


@dataclass(frozen=True, slots=True)
class Effect:
    """One thing that a tool can ask of a handle. A replay calls `redo(handle, *args, **kwargs)`."""

    handle: Handle
    action: str
    redo: Callable[..., Any]

    @property
    def name(self) -> str:
        """What a tape calls it."""
        return f"{self.handle}.{self.action}"

    def owners(self, handle: object) -> list[ToolBody]:
        """The running bodies, outermost first, that were given this very `handle`."""
        if handle is None:
            return []
        return [body for body in _running.get() if body.step and body.handles.get(self.handle) is handle]

    def store(self, bodies: Sequence[ToolBody], /, *args: Any, **kwargs: Any) -> None:
        """Add the effect, with these arguments for `redo`, to the step of each body that still runs."""
        for body in reversed(bodies):  # stepping into an outer tool meets them in this order
            if step := body.step:
                step.pull(lambda: {TAG: self.name, "args": list(args), "kwargs": kwargs})

    @contextmanager
    def happening(self, bodies: Sequence[ToolBody], /, *args: Any, **kwargs: Any) -> Iterator[None]:
        """Store the effect, and run the block, which is the framework's work for it, outside the bodies."""
        bodies = [body for body in bodies if body.step]
        if not bodies:
            yield
            return
        self.store(bodies, *args, **kwargs)
        with _only_running(()):
            token = enter(bodies[0].caller)
            try:
                yield
            except Exception as error:
                for body in bodies:
                    body.raised = error
                raise
            finally:
                leave(token)


def _assign(lent: dict[str, dict[Any, Any]], name: str, changed: dict[Any, Any], removed: list[Any]) -> None:
    lent[name].update(changed)
    for key in removed:
        lent[name].pop(key, None)


ASSIGN = Effect(Handle.LENT, "assign", _assign)

# All that a tape can ask for, by name.
_offered = {ASSIGN.name: ASSIGN}


def offer(patch: Patcher, *effects: Effect) -> None:
    """Let tapes ask for these effects, until `patch` is undone."""
    for effect in effects:
        _offered[effect.name] = effect
        patch.on_undo(functools.partial(_offered.pop, effect.name, None))


def watch(patch: Patcher, handle: Handle, cls: type, method: str) -> None:
    """Make each call of a method an effect, where the instance is a running tool's `handle`."""

    def redo(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(instance, method)(*args, **kwargs)

    def call(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        with effect.happening(effect.owners(instance), *args, **kwargs):
            return wrapped(*args, **kwargs)

    async def acall(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        with effect.happening(effect.owners(instance), *args, **kwargs):
            return await wrapped(*args, **kwargs)

    effect = Effect(handle, method, redo)
    offer(patch, effect)
    patch.wrap(cls, method, acall if inspect.iscoroutinefunction(getattr(cls, method)) else call)


def repeat(body: ToolBody, part: dict[str, Any]) -> Any:
    """On replay, ask for a stored effect of a skipped body. The result may have to be awaited."""
    effect = _offered.get(part[TAG])
    if effect is None or (handle := body.handles.get(effect.handle)) is None:
        mark_inexact(f"the tool {body.name} could not repeat its {part[TAG]}")
        return None
    return effect.redo(handle, *part["args"], **part["kwargs"])


@contextmanager
def running(body: ToolBody, step: OpenStep) -> Iterator[None]:
    """Around a tool's own code, whose effects become parts of `step`."""
    with _only_running((*_running.get(), body)):
        body.step = step
        try:
            yield
        finally:
            body.step = None


@contextmanager
def _only_running(bodies: tuple[ToolBody, ...]) -> Iterator[None]:
    token = _running.set(bodies)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector is closing a coroutine, in some other context
            _running.reset(token)


def is_innermost(tool: object) -> bool:
    """Whether the calling code runs directly in the body of `tool`."""
    bodies = _running.get()
    return bool(bodies) and bodies[-1].tool is tool and bodies[-1].step is not None


def answered(question: str, answer: Any) -> None:
    """Put what a paused tool was resumed with on the tape, so that another answer diverges."""
    if current() is not None:
        body = tool_call("", {"answer": answer}).body
        perform(Call("resume", question, body=body, read_only=True), lambda: False)


def mark_inexact(what: str) -> None:
    """Tell the current run, if there is one, what it could not record or reproduce."""
    if scope := current():
        scope.session.mark_inexact(what)
