"""`record()` and `Recorder`."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import inspect
import itertools
import os
from collections.abc import Callable
from contextvars import Token
from typing import Any, Self, TypeVar, cast, overload

from otel_replay import _codec as codec
from otel_replay._api.harness import Harness
from otel_replay._api.tool import Binder
from otel_replay._boundary import Scope, callsite, enter, leave, outcomes, untracked
from otel_replay._deliver.delivery import Delivery
from otel_replay._instrumentors import registry
from otel_replay._record.session import Recording
from otel_replay._runs.opening import Run, open_run
from otel_replay._settings import settings
from otel_replay._storage.store import Store
from otel_replay.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

_decorated_runs = itertools.count()


class Recorder(Harness):
    """One run: a context manager, sync or async, or a decorator that makes each call a run.

    With `store`, the run is written to that folder and nowhere else.
    """

    def __init__(self, name: str | None = None, *, store: str | os.PathLike[str] | None = None) -> None:
        if name is not None and not isinstance(name, str):
            raise UsageError(f"A run's name must be a string, not {type(name).__name__}.")
        self.name = name
        self._store = store
        self._run: Run | None = None
        self._closed = False
        self._token: Token[Scope | None] | None = None
        self._entry: tuple[str, dict[str, Any]] | None = None

    @property
    def trace_id(self) -> str:
        """32 hex digits, known from the moment the run starts."""
        return self._open().scope.session.trace_id

    def keep(self) -> None:
        """Export this run's tape even under `keep="failures"`."""
        if recording := self._open().recording:
            recording.keep()

    def close(self, error: BaseException | None = None, result: Any = outcomes.NO_RESULT) -> None:
        """End the run. `with` does this; a harness that uses only `wrap` calls it."""
        if self._run is not None and not self._closed:
            self._closed = True
            if self._token is None:
                atexit.unregister(self.close)
            self._run.close(error, result=result)

    def __enter__(self) -> Self:
        if self._token is not None and not self._closed:
            raise UsageError("This recorder is already running. Call record() once for each run.")
        if self._closed:
            self._run, self._closed = None, False
        run = self._start()
        self._token = enter(run.scope)
        if run.owner and run.recording:
            run.recording.activate()
        return self

    def _exit(self, error: BaseException | None, result: Any = outcomes.NO_RESULT) -> None:
        assert self._run is not None and self._token is not None
        if self._run.owner and self._run.recording:
            self._run.recording.deactivate()
        leave(self._token)
        self.close(error, result)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError("record() can't decorate a generator. Put the loop that reads it in a block.")
        name, binder = self.name or function.__name__, Binder(function)
        module = callsite.module_name(getattr(inspect.unwrap(function), "__globals__", {}))
        callsite.claim(module)

        def recorder(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recorder:
            made = Recorder(name, store=self._store)
            made._entry = f"{module}:{function.__qualname__}", binder.bind(args, kwargs)
            return made.__enter__()

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with recorder(args, kwargs)._ending() as end:
                return end(function(*args, **kwargs))

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            with recorder(args, kwargs)._ending() as end:
                return end(await function(*args, **kwargs))

        chosen = async_wrapper if inspect.iscoroutinefunction(function) else wrapper
        return cast(F, functools.wraps(function)(chosen))

    def _scope(self) -> Scope:
        return self._open().scope

    def _open(self) -> Run:
        if self._run is None:
            atexit.register(self.close)
        return self._start()

    def _start(self) -> Run:
        if self._run is None:
            registry.install()
            self._run = open_run(self.name or "run", "block", self._record)
        return self._run

    def _record(self) -> Recording:
        with untracked():
            chosen = settings()
            if self._store is not None:
                chosen = dataclasses.replace(chosen, store=Store(self._store), keep="all")
            delivery = Delivery(chosen, local=self._store is not None)
            recording = Recording(self.name or "run", "block", delivery, chosen)
            if self._entry:
                recording.emitter.header.entry = self._entry[0]
                try:
                    recording.note("arguments", codec.dumps(self._entry[1]))
                except Exception as error:
                    recording.fault(error, "the run's arguments")
                # Such a run is best replayed by running its script again; any other, by its entry.
                if not next(_decorated_runs) and callsite.straight_from_main():
                    recording.note("first", b"true")
            return recording


@overload
def record(name: str | None = None, /) -> Recorder: ...
@overload
def record(*, name: str) -> Recorder: ...
@overload
def record(name: F, /) -> F: ...
def record(name: Any = None) -> Any:
    """Record a block, or each call of a function, as one run."""
    return Recorder()(name) if callable(name) else Recorder(name)
