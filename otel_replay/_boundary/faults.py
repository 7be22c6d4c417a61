"""The one way in which a fault of ours is handled: recording fails open, and replay fails closed.

While recording, a fault is logged once, the tape notes what it lacks, and the program goes on as it
would without us. In a replay the fault is raised, since going on could repeat a side effect. With
`OTEL_REPLAY_FAULTS=raise`, which the project's tests set, a recording raises too.

All three forms end in `fault`: `fail_open` around a wrapper, `failsafe` around a block, and a plain
`except Exception as error: fault(error, what)` where every nanosecond counts.
"""

from __future__ import annotations

import inspect
import logging
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, TypeVar

from otel_replay._boundary.scope import current, untracked
from otel_replay._boundary.session import Session
from otel_replay._data.signals import from_signal_handler
from otel_replay.errors import OtelReplayError

E = TypeVar("E", bound=BaseException)
T = TypeVar("T")
Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

_NOTHING: Any = object()
_log = logging.getLogger("otel_replay")
_logged: set[tuple[type, object, int]] = set()  # by the fault's class, and the code and line that raised it


class RecorderFault(BaseException):
    """Raised for a fault under `OTEL_REPLAY_FAULTS=raise`. No `except Exception` hides it from a test."""


def fault(error: Exception, what: str, session: Session | None = None) -> None:
    """Handle `error`, which kept `what` off the tape of `session`, by default the current one.

    It returns if the program is to go on. It raises `error` again in a replay, and where the
    program's own signal handler raised it in the middle of our code.
    """
    if session is None and (scope := current()):
        session = scope.session
    if session is not None and session.replaying:
        raise error
    with suppress(Exception):
        if session is not None:
            session.mark_inexact(gap(error, what))
    if from_signal_handler(error):
        raise error
    if os.environ.get("OTEL_REPLAY_FAULTS") == "raise":
        raise RecorderFault(f"Could not record {what}") from error
    with suppress(Exception), untracked():
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        if (place := (type(error), frame.f_code, line)) not in _logged:
            _logged.add(place)
            _log.warning(
                "Could not record %s: %s. The program goes on, and its tape says so.",
                what,
                type(error).__name__,
            )
            _log.debug("The recorder's fault", exc_info=error)


def gap(error: Exception, what: str) -> str:
    """Return the words in which a tape notes a fault. They omit its message, which may quote a secret."""
    return f"{what} could not be recorded ({type(error).__name__})"


class failsafe:
    """A `with` block that describes or stores something, and whose failure must not reach the program.

    If the block raises while recording, that is logged once, the tape is marked as not exact, and the
    code after the block runs. In a replay the exception is raised. `what` names what would be missing,
    as in "the query's rows". `session` is the run to mark, by default the current one. An exception of
    the class `unless` is no fault, and is always raised.
    """

    __slots__ = ("_session", "_unless", "_what")

    def __init__(
        self, what: str, session: Session | None = None, *, unless: type[Exception] | None = None
    ) -> None:
        self._what, self._session, self._unless = what, session, unless

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or (self._unless and isinstance(error, self._unless)):
            return False
        fault(error, self._what, self._session)
        return True


class Original:
    """The function that a wrapper wraps, which the wrapper is given as `wrapped`. Call it like `function`.

    It remembers how its call ended, so that the program can be given that outcome if the wrapper fails.
    An exception that gets out of a wrapper is the program's only if it came from this call or from
    `also`, or was passed to `raises`.
    """

    __slots__ = ("_error", "_result", "function")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._result: Any = _NOTHING
        self._error: BaseException | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._result = result = self.function(*args, **kwargs)
        except BaseException as error:
            self._error = error
            raise
        self._error = None
        return result

    def __getattr__(self, name: str) -> Any:
        return self.function if name == "__wrapped__" else getattr(self.function, name)

    def raises(self, error: E) -> E:
        """Declare `error` the call's own outcome, as in `raise wrapped.raises(TimeoutError())`."""
        self._error = error
        return error

    def also(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Return `function(*args, **kwargs)`, as work that the original would have done.

        Reading a request's body is such work. What it raises reaches the program.
        """
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self._error = error
            raise

    def _forgives(self, error: Exception, replaying: bool) -> bool:
        """Whether `error` is a fault of the wrapper that the program is not to see."""
        if replaying or error is self._error or isinstance(error, OtelReplayError):
            return False
        fault(error, f"a call of {getattr(self.function, '__qualname__', 'a library')}")
        return True


class _AsyncOriginal(Original):
    __slots__ = ()

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self.function(*args, **kwargs)
            self._result = result = await result if inspect.isawaitable(result) else result
        except BaseException as error:
            self._error = error
            raise
        self._error = None
        return result


def fail_open(
    wrapper: Wrapper, function: Callable[..., Any], instance: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """Return `wrapper(original, instance, args, kwargs)`, where `original` stands for `function`.

    If the wrapper fails, the program gets the outcome of `function(*args, **kwargs)`, which is
    called then unless the wrapper has called it already.
    """
    original, replaying = Original(function), False
    try:
        try:
            replaying = (scope := current()) is not None and scope.session.replaying
            return wrapper(original, instance, args, kwargs)
        except Exception as error:
            if not original._forgives(error, replaying):
                raise
        if original._error is not None:
            raise original._error
        return function(*args, **kwargs) if original._result is _NOTHING else original._result
    finally:
        original._result = original._error = None  # or a traceback would hold them in a cycle


async def afail_open(
    wrapper: Wrapper, function: Callable[..., Any], instance: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """`fail_open` for a function and a wrapper whose results are awaited."""
    original, replaying = _AsyncOriginal(function), False
    try:
        try:
            replaying = (scope := current()) is not None and scope.session.replaying
            return await wrapper(original, instance, args, kwargs)
        except Exception as error:
            if not original._forgives(error, replaying):
                raise
        if original._error is not None:
            raise original._error
        return await original(*args, **kwargs) if original._result is _NOTHING else original._result
    finally:
        original._result = original._error = None
