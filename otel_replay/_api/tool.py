"""`@tool`: makes each call of a function a step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from otel_replay._api.arguments import Binder
from otel_replay._api.wrappers import stepping
from otel_replay._boundary import OpenStep, callsite, current, tool_call
from otel_replay._boundary.memory.reach import begin_tool
from otel_replay.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class ToolInfo:
    """What `@tool` was told. Frameworks' instrumentors find it as a tool's `otel_replay_tool`."""

    name: str
    read_only: bool

    def described(self) -> AbstractContextManager[None]:
        """Return a block in which the tool's first call makes no step, since a framework's has been made."""
        return _Described(self)


_described: ContextVar[list[ToolInfo] | None] = ContextVar("otel_replay.described", default=None)


class _Described:
    def __init__(self, info: ToolInfo) -> None:
        self._info = info

    def __enter__(self) -> None:
        self._token = _described.set([self._info])

    def __exit__(self, *exc_info: object) -> None:
        _described.reset(self._token)


class StepMaker:
    """Describes each call of one function as a step of that `kind`. It pickles if the function does."""

    def __init__(
        self, kind: str, function: Callable[..., Any], name: str | None = None, read_only: bool = False
    ) -> None:
        target: Any = getattr(function, "func", function)  # a partial has no name of its own
        self.info = ToolInfo(name or getattr(target, "__name__", type(target).__name__), read_only)
        self._kind, self._function = kind, function
        self._binder = Binder(function)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenStep | None:
        """Start the step for a call, unless it is outside every run or has a step already."""
        scope = current()
        if scope is None:
            return None
        info = self.info
        if (waiting := _described.get()) and waiting[0] is info:
            waiting.clear()
            return None
        call = tool_call(info.name, self._binder.bind(args, kwargs), info.read_only)
        call.kind = self._kind
        return begin_tool(call, scope, self._function, self._binder.receiver(args, kwargs))


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, read_only: bool = False) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, read_only: bool = False) -> Any:
    """Make each call of a function one step: a recording keeps its outcome, and a replay does not run it.

    Write `@tool` or `@tool(...)` above a function, a method or a generator, sync or async. The step
    keeps what the call returned, yielded or raised, what it changed in `self` and its arguments, and which
    callbacks it called. A replay finds it again by the tool's name, its arguments and whom it was called
    on. Outside every run the function is just called.

    `function` is what is decorated, and the result is a function of the same sort with the same
    signature. `name` is the tool's name on the tape, by default the function's own; give the old name to
    keep tapes working after a rename. With `read_only`, a loose or forked replay may run the tool for real.

    It raises `UsageError` if `function` can't be called.
    """
    if function is None:
        return functools.partial(tool, name=name, read_only=read_only)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(name=name, read_only=read_only)(function.__func__))
    if not callable(function):
        raise UsageError("tool() decorates a function. To name the tool, write @tool(name=...).")
    callsite.claim(getattr(function, "__module__", None) or "")
    maker = StepMaker("tool", function, name, read_only)
    wrapper = stepping(function, maker)
    functools.update_wrapper(wrapper, function, updated=("__dict__",) if inspect.isfunction(function) else ())
    vars(wrapper)["otel_replay_tool"] = maker.info
    return wrapper
