"""What `Recorder` and `Player` share, so that a harness can hold either."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar

from otel_replay._api.tool import StepMaker
from otel_replay._api.wrappers import stepping
from otel_replay._boundary import VALUE, Form, OpenStep, Scope, current, enter, failsafe, leave, outcomes
from otel_replay.errors import Abort, UsageError

P = ParamSpec("P")
T = TypeVar("T")


class Harness:
    """One run that is recorded or replayed, as a context manager, sync or async, or through `wrap`."""

    _fails_open = False  # if the run can't be started, `wrap` calls its function all the same

    def wrap(self, kind: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` with `args` and `kwargs` as one step of this run, and return what it returns.

        `kind` is "model", "tool" or a word of your own. It works inside a `with` block and without one.
        Await the result of an async function, and use that of a generator function as any generator.
        """
        call: Callable[..., Any] = function
        with failsafe("a step", unless=UsageError if self._fails_open else Exception):
            own = self._scope()
            with failsafe("a step", own.session):
                start = functools.partial(_start_in, own, StepMaker(kind, function))
                call = stepping(function, start, own.session)
        result: T = call(*args, **kwargs)
        return result

    def _ending(self) -> _Ending:
        """Return a block that ends this entered run with a function's exception or result."""
        return _Ending(self._exit)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._exit(error)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._exit(error)

    def __enter__(self) -> Self:
        raise NotImplementedError

    def _exit(self, error: BaseException | None, result: Any = outcomes.NO_RESULT) -> None:
        """Leave the run's block, and end the run with that exception or result."""
        raise NotImplementedError

    def _scope(self) -> Scope:
        """Return the run's first task, starting the run if need be."""
        raise NotImplementedError


class _Ending:
    """A block that ends a run with its exception, or with the result given to the function that it yields."""

    def __init__(self, end: Callable[[BaseException | None, Any], None]) -> None:
        self._end = end
        self._result = outcomes.NO_RESULT

    def __enter__(self) -> Callable[[Any], Any]:
        return self._returned

    def _returned(self, result: Any) -> Any:
        self._result = result
        return result

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end(error, self._result)


def _start_in(own: Scope, maker: StepMaker, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenStep | None:
    """Start a step in the run whose first task is `own`, whether or not the caller is in that run's block."""
    now = current()
    if now is not None and now.session is own.session:
        return maker(args, kwargs)
    with _Visit(own):
        step = maker(args, kwargs)
    return _VisitingStep(step, own) if step and own.session.replaying else step


class _Visit:
    """A block in a run that the caller is not in. A replay's error leaves it as an ordinary exception."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = enter(self._scope)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leave(self._token)
        if isinstance(error, Abort):
            raise error.error from None


class _VisitingStep:
    """A replay's step for a caller outside that replay's block."""

    def __init__(self, step: OpenStep, scope: Scope) -> None:
        self._step, self._scope = step, scope
        self.live, self.inner = step.live, step.inner

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        with _Visit(self._scope):
            return self._step.pull(fetch, form, last)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        with _Visit(self._scope):
            return await self._step.apull(fetch, form, last)

    def close(self) -> None:
        with _Visit(self._scope):
            self._step.close()
