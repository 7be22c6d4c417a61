"""What `Recorder` and `Player` share, so that a harness can hold either."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar

from otel_replay._api.tool import as_step
from otel_replay._boundary import Scope, current, enter, leave, outcomes
from otel_replay.errors import Abort

P = ParamSpec("P")
T = TypeVar("T")


class Harness:
    def wrap(self, kind: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` as one step of that kind ("model", "tool" or a word of your own).

        It works inside a `with` block and without one. Await the result of an async function.
        """
        step = as_step(kind, function)
        if inspect.iscoroutinefunction(step):
            return self._awaited(step(*args, **kwargs))  # type: ignore[return-value]
        if inspect.isgeneratorfunction(step):
            return self._iterated(step(*args, **kwargs))  # type: ignore[return-value]
        if inspect.isasyncgenfunction(step):
            return self._aiterated(step(*args, **kwargs))  # type: ignore[return-value]
        with self._inside():
            return step(*args, **kwargs)

    async def _awaited(self, call: Awaitable[T]) -> T:
        with self._inside():
            return await call

    def _iterated(self, items: Any) -> Iterator[Any]:
        with self._inside():  # a step starts with its first part
            first = list(itertools.islice(items, 1))
        yield from first
        yield from items

    async def _aiterated(self, items: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(items):
            with self._inside():
                first = await anext(items, outcomes.NO_RESULT)
            if first is not outcomes.NO_RESULT:
                yield first
            async for item in items:
                yield item

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        own, now = self._scope(), current()
        inside = now is not None and now.session is own.session
        token = enter(now if inside else own)
        try:
            yield
        except Abort as abort:
            if inside:
                raise
            raise abort.error from None  # no block is there to turn it into the ordinary error
        finally:
            leave(token)

    @contextlib.contextmanager
    def _ending(self) -> Iterator[Callable[[T], T]]:
        """Ends an entered run with a function's exception, or with the result given to what it yields."""
        results = [outcomes.NO_RESULT]

        def end(result: T) -> T:
            results[0] = result
            return result

        try:
            yield end
        except BaseException as error:
            self._exit(error)
            raise
        self._exit(None, results[0])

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
        raise NotImplementedError

    def _scope(self) -> Scope:
        raise NotImplementedError
