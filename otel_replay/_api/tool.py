"""`@tool`: makes each call of a function a step."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar, cast, overload

from otel_replay._boundary import VALUE, Call, OpenStep, begin, callsite, current, enter, leave, tool_call
from otel_replay._boundary.calls import UNRECORDED
from otel_replay.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

Begin = Callable[[tuple[Any, ...], dict[str, Any]], OpenStep | None]

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


@dataclass(frozen=True, slots=True)
class ToolInfo:
    name: str
    read_only: bool

    @contextlib.contextmanager
    def described(self) -> Iterator[None]:
        """For a framework's instrumentor that has made the step itself: the next call makes no second one."""
        token = _described.set([self])
        try:
            yield
        finally:
            _described.reset(token)


_described: ContextVar[list[ToolInfo] | None] = ContextVar("otel_replay.described", default=None)


class Binder:
    """Names a function's arguments, so that passing one by position or by keyword is the same call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # `inspect` is slow, and programs define tools anew for each run. A plain function needs none of it.
        code = function.__code__ if type(function) is FunctionType and not vars(function) else None
        self._plain = bool(
            code and not (code.co_flags & _STARRED or code.co_kwonlyargcount or code.co_posonlyargcount)
        )
        if code and self._plain:
            self._names = code.co_varnames[: code.co_argcount]
        else:
            parameters = self._signature.parameters.values() if self._signature else ()
            self._names = tuple(parameter.name for parameter in parameters)
            self._plain = bool(parameters) and all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self.receiver = self._names[0] if self._names[:1] in (("self",), ("cls",)) else ""

    @functools.cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self._function)
        except (TypeError, ValueError):  # some built-ins have none
            return None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Without `self`: a method is the same tool, bound or not."""
        names = self._names
        if self._plain and len(args) <= len(names) and tuple(kwargs) == names[len(args) :]:
            arguments = dict(zip(names, args), **kwargs) if args else kwargs.copy()  # noqa: B905
        elif self._signature is None:
            return {"args": args, "kwargs": kwargs}
        else:
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError:  # the function is about to say so itself
                return {"args": args, "kwargs": kwargs}
            bound.apply_defaults()
            arguments = bound.arguments
        arguments.pop(self.receiver, None)
        return arguments


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, read_only: bool = False) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, read_only: bool = False) -> Any:
    """Record each call of a function, method or generator, sync or async. A replay does not run it.

    `name` keeps old tapes working after a rename. With `read_only`, a loose or forked replay may
    run it for real.
    """
    if function is None:
        return functools.partial(tool, name=name, read_only=read_only)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(name=name, read_only=read_only)(function.__func__))
    if not callable(function):
        raise UsageError("tool() decorates a function. To name the tool, write @tool(name=...).")
    callsite.claim(getattr(function, "__module__", None) or "")
    return as_step("tool", function, name, read_only)


def as_step(kind: str, function: F, name: str | None = None, read_only: bool = False) -> F:
    target: Any = getattr(function, "func", function)  # a partial has no name of its own
    info = ToolInfo(name or getattr(target, "__name__", type(target).__name__), read_only)
    binder = Binder(function)

    def start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenStep | None:
        scope = current()
        if scope is None:
            return None
        if (waiting := _described.get()) and waiting[0] is info:
            waiting.clear()
            return None
        call: Call = tool_call(info.name, binder.bind(args, kwargs), read_only)
        call.kind = kind
        return begin(call, scope)

    candidates = (function, type(function).__call__)  # the second for a callable object
    if any(map(inspect.isasyncgenfunction, candidates)):
        wrapper = _async_generator(function, start)
    elif any(map(inspect.isgeneratorfunction, candidates)):
        wrapper = _generator(function, start)
    elif any(map(inspect.iscoroutinefunction, candidates)):
        wrapper = _coroutine(function, start)
    else:
        wrapper = _function(function, start)
    functools.update_wrapper(wrapper, function, updated=("__dict__",) if inspect.isfunction(function) else ())
    vars(wrapper)["otel_replay_tool"] = info
    return cast(F, wrapper)


def _function(function: Callable[..., Any], start: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = start(args, kwargs)
        if step is None:
            return function(*args, **kwargs)
        return step.pull(lambda: function(*args, **kwargs), VALUE, True)

    return wrapper


def _coroutine(function: Callable[..., Any], start: Begin) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = start(args, kwargs)
        if step is None:
            return await function(*args, **kwargs)
        return await step.apull(lambda: function(*args, **kwargs), VALUE, True)

    return wrapper


def _generator(function: Callable[..., Any], start: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        step = start(args, kwargs)
        items = function(*args, **kwargs)  # runs none of its body
        if step is None:
            return (yield from items)
        fetch = items.__next__
        try:
            while True:
                try:
                    item = step.pull(fetch)
                except StopIteration as stop:
                    return stop.value
                try:
                    fetch = functools.partial(items.send, (yield item))
                except GeneratorExit:
                    raise
                except BaseException as thrown:
                    fetch = functools.partial(items.throw, thrown)
        finally:
            try:
                with _as_part_of(step):
                    items.close()
            finally:
                step.close()

    return wrapper


def _async_generator(function: Callable[..., Any], start: Begin) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        step = start(args, kwargs) or UNRECORDED
        items = function(*args, **kwargs)
        fetch = items.__anext__
        try:
            while True:
                try:
                    item = await (fetch() if step is UNRECORDED else step.apull(fetch))
                except StopAsyncIteration:
                    return
                try:
                    fetch = functools.partial(items.asend, (yield item))
                except GeneratorExit:
                    raise
                except BaseException as thrown:
                    fetch = functools.partial(items.athrow, thrown)
        finally:
            try:
                with _as_part_of(step):
                    await items.aclose()
            finally:
                step.close()

    return wrapper


@contextlib.contextmanager
def _as_part_of(step: OpenStep) -> Iterator[None]:
    """A generator that is left early cleans up inside its tool, which a replay skips."""
    token = enter(step.inner if step is not UNRECORDED else current())
    try:
        yield
    finally:
        leave(token)
