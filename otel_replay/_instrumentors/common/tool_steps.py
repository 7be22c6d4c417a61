"""A framework's tool call as a step, together with what its body asked of the framework.

A body may stream an event, update the agent's state or pause for a person. Each such *effect* is
stored as a part of the step, ahead of the result. A replay skips the body and asks the framework
for the same things. An effect runs in the scope of the tool's caller both times, so the ids and
timestamps that the framework makes for it replay too.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from otel_replay._boundary import VALUE, Call, Patcher, begin, current, enter, leave, perform, tool_call

P = ParamSpec("P")
T = TypeVar("T")

_EFFECT = "otel_replay.effect"
_RAISED = {_EFFECT: "raised"}  # the result of a body that ended with its last effect's exception
_RESULT = "result"  # wraps a result that looks like an effect

# All that a tape can ask for, by "Handle.action". Each is called with the handle first.
_REDO: dict[str, Callable[..., Any]] = {}
_running: ContextVar[tuple[ToolRun, ...]] = ContextVar("otel_replay.tools", default=())


@dataclass(eq=False)
class ToolRun:
    """One call of a tool. Make it only where `current()` is a scope."""

    call: Call
    tool: object = None
    marker: Any = None  # from `@otel_replay.tool`, whose own step this one replaces
    handles: dict[str, Any] = field(default_factory=dict)  # the framework's objects that take its effects
    lent: dict[str, dict[Any, Any]] = field(default_factory=dict)  # the members of objects that it may change
    ran: bool = False

    def __post_init__(self) -> None:
        self._caller = current()
        self._open = False
        self._raised: BaseException | None = None

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def body() -> Any:
            with self._inside():
                return _escaped(function(*args, **kwargs))
            return _RAISED

        self._step = begin(self.call)
        while _is_effect(part := self._step.pull(body, VALUE, True)):
            with self._noting_failure():
                if inspect.iscoroutine(waiting := self._redo(part)):
                    waiting.close()
                    mark_inexact(f"{part[_EFFECT]} in the tool {self.call.name}, which is not async itself")
        return self._result(part)

    async def arun(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        async def body() -> Any:
            with self._inside():
                return _escaped(await _settled(function(*args, **kwargs)))
            return _RAISED

        self._step = begin(self.call)
        while _is_effect(part := await self._step.apull(body, VALUE, True)):
            with self._noting_failure():
                await _settled(self._redo(part))
        return self._result(part)

    @contextmanager
    def _inside(self) -> Iterator[None]:
        self.ran = self._open = True
        with ExitStack() as stack:
            stack.callback(_running.reset, _running.set((*_running.get(), self)))
            if self.marker is not None:
                stack.enter_context(self.marker.described())
            stack.callback(setattr, self, "_open", False)
            before = {name: members.copy() for name, members in self.lent.items()}
            try:
                yield
            except Exception as error:
                self._note_assignments(before)
                if error is not self._raised:
                    raise
            else:
                self._note_assignments(before)

    def _note_assignments(self, before: dict[str, dict[Any, Any]]) -> None:
        """Only the members that changed are stored: the others often hold clients and credentials."""
        for name, old in before.items():
            now = self.lent[name].copy()
            changed = {key: value for key, value in now.items() if key not in old or old[key] is not value}
            changed = {key: value for key, value in changed.items() if b"~!lacks" not in VALUE.store(value)}
            removed = [key for key in old if key not in now]
            if changed or removed:
                with effect([self], "Lent.assign", name, changed, removed):
                    pass

    def _redo(self, part: dict[str, Any]) -> Any:
        name = part[_EFFECT]
        handle = self.handles.get(name.partition(".")[0])
        if handle is None or name not in _REDO:
            return mark_inexact(f"the tool {self.call.name} could not repeat its {name}")
        return _REDO[name](handle, *part["args"], **part["kwargs"])

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        # The body saw this exception when recorded, and the tape has what it did about it.
        try:
            yield
        except Exception as error:
            self._raised = error

    def _result(self, part: Any) -> Any:
        if _tag(part) == _RESULT:
            return part["value"]
        if _tag(part):
            raise self._raised or RuntimeError(
                f"The tool {self.call.name} paused when recorded, but not now."
            )
        return part


def describe(
    name: str,
    arguments: dict[str, Any],
    function: object,
    *,
    tool: object = None,
    read_only: bool = False,
    shared: dict[str, Any] | None = None,
    handles: dict[str, Any] | None = None,
) -> ToolRun:
    """`shared` is what the framework lends the tool: no part of the key, but its changes are restored."""
    marker = getattr(function, "otel_replay_tool", None)
    if marker is not None:
        read_only = read_only or marker.read_only
        if marker.name not in (getattr(function, "__name__", ""), getattr(function, "__qualname__", "")):
            name = marker.name
    call = tool_call(name, arguments, read_only)
    call.arguments, lent = dict(arguments), {}
    for label, value in (shared or {}).items():
        members = value if isinstance(value, Collection) else getattr(value, "__dict__", None)
        if type(members) is dict:
            lent[label] = members
            call.arguments |= {f"{label}.{key}": member for key, member in members.copy().items()}
        else:
            call.arguments[label] = value
    return ToolRun(call, tool, marker, {"Lent": lent, **(handles or {})}, lent)


def _assign(lent: dict[str, dict[Any, Any]], name: str, changed: dict[Any, Any], removed: list[Any]) -> None:
    lent[name].update(changed)
    for key in removed:
        lent[name].pop(key, None)


def failsafe(describer: Callable[P, T]) -> Callable[P, T | ToolRun]:
    """If a release has moved what `describer` reads, the call is still a step, so a replay won't run it."""

    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | ToolRun:
        try:
            return describer(*args, **kwargs)
        except Exception as error:
            mark_inexact(f"a tool's name and arguments could not be read ({type(error).__name__}: {error})")
            return ToolRun(tool_call("unknown", {}))

    return guarded


def is_step(tool: object) -> bool:
    """False outside a run, and where one of the tool's methods passes its call on to another."""
    running = _running.get()
    return current() is not None and not (running and running[-1].tool is tool and running[-1]._open)


def owners(name: str, handle: object) -> list[ToolRun]:
    """The running tools, outermost first, to which the effect `name` on `handle` belongs."""
    kind = name.partition(".")[0]
    return [
        run for run in _running.get() if run._open and handle is not None and run.handles.get(kind) is handle
    ]


@contextmanager
def effect(runs: list[ToolRun], name: str, /, *args: Any, **kwargs: Any) -> Iterator[None]:
    """Around the framework's work for an effect, which a replay does by `repeat(name, ...)`."""
    runs = [run for run in runs if run._open]
    with ExitStack() as stack:
        if runs:
            for run in reversed(runs):  # stepping into an outer tool meets them in this order
                run._step.pull(lambda: {_EFFECT: name, "args": list(args), "kwargs": kwargs})
            stack.callback(_running.reset, _running.set(()))
            stack.callback(leave, enter(runs[0]._caller))
        try:
            yield
        except Exception as error:
            for run in runs:
                run._raised = error
            raise


def repeat(name: str, redo: Callable[..., Any]) -> None:
    _REDO[name] = redo


def watch(patch: Patcher, cls: type, *methods: str, kind: str = "") -> None:
    """Make calls of these methods effects, where the instance is a tool's handle of that kind."""

    def watch_one(method: str) -> None:
        name = f"{kind or cls.__name__}.{method}"

        def call(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            with effect(owners(name, instance), name, *args, **kwargs):
                return wrapped(*args, **kwargs)

        async def acall(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            with effect(owners(name, instance), name, *args, **kwargs):
                return await wrapped(*args, **kwargs)

        patch.wrap(cls, method, acall if inspect.iscoroutinefunction(getattr(cls, method)) else call)
        repeat(name, lambda handle, /, *args, **kwargs: getattr(handle, method)(*args, **kwargs))

    for method in methods:
        watch_one(method)


def answered(question: str, answer: Any) -> None:
    """Put what a paused tool was resumed with on the tape, so that another answer diverges."""
    if current() is not None:
        perform(Call("resume", question, body=tool_call("", {"answer": answer}).body, read_only=True), bool)


def mark_inexact(what: str) -> None:
    if scope := current():
        scope.session.mark_inexact(what)


def _tag(part: Any) -> str:
    return str(part.get(_EFFECT, "")) if type(part) is dict else ""


def _is_effect(part: Any) -> bool:
    return "." in _tag(part)


def _escaped(result: Any) -> Any:
    return {_EFFECT: _RESULT, "value": result} if _tag(result) else result


async def _settled(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


repeat("Lent.assign", _assign)
