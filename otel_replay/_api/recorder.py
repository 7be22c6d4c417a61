"""`record()` and `Recorder`: runs that the user's code opens by name."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import inspect
import itertools
import os
from collections.abc import Callable
from contextvars import Token
from types import TracebackType
from typing import Any, Self, TypeVar, cast, overload

from otel_replay import _codec as codec
from otel_replay._api.arguments import Binder
from otel_replay._api.harness import Harness
from otel_replay._boundary import Scope, callsite, failsafe, outcomes, untracked
from otel_replay._boundary.scope import enter_block, leave_block
from otel_replay._deliver.delivery import Delivery
from otel_replay._instrumentors import registry
from otel_replay._record.session import Recording
from otel_replay._runs.opening import Run, let_startup_finish, open_run, unrecorded_run
from otel_replay._settings import settings
from otel_replay._storage.store import Store
from otel_replay.errors import UsageError
from otel_replay.tape import Note, RunKind

F = TypeVar("F", bound=Callable[..., Any])

_START, _END = "a run", "the end of a run"
_NO_RUN = unrecorded_run()
_decorated_runs = itertools.count()


class Recorder(Harness):
    """Records one run. Use it as a context manager, sync or async, or call `wrap` and then `close`.

    As a decorator, it makes each call of a function a run of its own, whose arguments and result are
    on the tape. A run that is opened inside another is part of that one.

    `name` is what listings call the run: by default "run", or the decorated function's name. `store` is
    a folder. With it the run is written there, whatever its outcome, and is not exported.

    A mistake in how it is used or configured raises `UsageError`. No other failure to record reaches
    the program: it is logged once, and the tape is marked as not exact.
    """

    _fails_open = True

    def __init__(self, name: str | None = None, *, store: str | os.PathLike[str] | None = None) -> None:
        if name is not None and not isinstance(name, str):
            raise UsageError(f"A run's name must be a string, not {type(name).__name__}.")
        self.name = name
        self._store = store
        self._run: Run | None = None
        self._closed = False
        self._token: Token[Scope | None] | None = None
        self._entry: tuple[str, dict[str, Any]] | None = None  # a decorated function, and its arguments

    @property
    def trace_id(self) -> str:
        """The run's trace id, as 32 hex digits. Reading it starts the run, if that has not started.

        It is all zeros if the recording could not be started.
        """
        if self._run is None:
            with failsafe(_START, unless=UsageError):
                self._open()
        return (self._run or _NO_RUN).scope.session.trace_id

    def keep(self) -> None:
        """Export this run's tape whatever its outcome, even under `keep="failures"` or a sampler."""
        with failsafe("the request to keep a run", unless=UsageError):
            if recording := self._open().recording:
                recording.keep()

    def close(self, error: BaseException | None = None, result: Any = outcomes.NO_RESULT) -> None:
        """End the run. A `with` block does this itself, and calling it again does nothing.

        `error` is the exception that the run failed with, if it did. `result` is what it produced, which
        a replay compares with its own. A run that is still open when the process exits is closed then.
        """
        if self._run is not None and not self._closed:
            self._closed = True
            if self._token is None:
                atexit.unregister(self.close)
            with failsafe(_END, self._run.scope.session):
                self._run.close(error, result=result)

    def __enter__(self) -> Self:
        with failsafe(_START, unless=UsageError):
            self._enter()
        self._run = self._run or _NO_RUN
        return self

    async def __aenter__(self) -> Self:
        with failsafe(_START, unless=UsageError):
            await let_startup_finish()
            self._enter()
        self._run = self._run or _NO_RUN
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with failsafe(_END):
            self._exit(error)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with failsafe(_END):
            self._exit(error)

    def __call__(self, function: F) -> F:
        """Return a function like `function`, sync or async, whose every call is a run.

        It raises `UsageError` for a generator function.
        """
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError("record() can't decorate a generator. Put the loop that reads it in a block.")
        entry = _Entry(function, self.name or function.__name__, self._store)
        wrap = _recording_coroutine if inspect.iscoroutinefunction(function) else _recording_function
        return cast(F, functools.wraps(function)(wrap(function, entry)))

    def _enter(self) -> None:
        """Make the run the current one. A recorder that has been closed starts a new run."""
        if self._token is not None and not self._closed:
            raise UsageError("This recorder is already running. Call record() once for each run.")
        if self._closed:
            self._run, self._token, self._closed = None, None, False
        run = self._start()
        self._token = enter_block(run.scope)
        if run.owner and run.recording:
            with failsafe("the run's place in its trace"):
                run.recording.activate()

    def _exit(self, error: BaseException | None, result: Any = outcomes.NO_RESULT) -> None:
        run = self._run
        if run is not None and self._token is not None:
            leave_block(run.scope, self._token)
            if run.owner and run.recording:
                with failsafe("the run's place in its trace", run.recording):
                    run.recording.deactivate()
        self.close(error, result)

    def _scope(self) -> Scope:
        return self._open().scope

    def _open(self) -> Run:
        """Return the run. One that is started here has no block to end it, so the process's exit does."""
        is_new, run = self._run is None, self._start()
        if is_new:  # only now, so that it is called before the exit handler that starting registers
            atexit.register(self.close)
        return run

    def _start(self) -> Run:
        if self._run is None:
            registry.install()
            has_own_way = self._entry is not None or self._store is not None
            self._run = open_run(self.name or "run", RunKind.BLOCK, self._record, has_own_way)
        return self._run

    def _record(self) -> Recording:
        """Make the run's recording."""
        with untracked():
            chosen = settings()
            if self._store is not None:
                chosen = dataclasses.replace(chosen, store=Store(self._store), keep="all")
            delivery = Delivery(chosen, local=self._store is not None)
            recording = Recording(self.name or "run", RunKind.BLOCK, delivery, chosen)
            if self._entry:
                recording.emitter.header.entry, arguments = self._entry
                with failsafe("the run's arguments", recording):
                    recording.note(Note.ARGUMENTS.value, codec.dumps(arguments))
                    # Such a run is best replayed by running its script again; any other, by its entry.
                    if not next(_decorated_runs) and callsite.straight_from_main():
                        recording.note(Note.FIRST_RUN.value, b"true")
            return recording


class _Entry:
    """A decorated function, as the way into its runs. It pickles if the function does."""

    def __init__(self, function: Callable[..., Any], name: str, store: str | os.PathLike[str] | None) -> None:
        module = callsite.module_name(getattr(inspect.unwrap(function), "__globals__", {}))
        callsite.claim(module)
        self._path = f"{module}:{getattr(function, '__qualname__', name)}"
        self._name, self._store, self._binder = name, store, Binder(function)

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recorder:
        """Start and enter the run of one call."""
        recorder = Recorder(self._name, store=self._store)
        recorder._entry = self._path, self._binder.bind(args, kwargs)
        recorder._enter()
        return recorder


def _recording_function(function: Callable[..., Any], entry: _Entry) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        recorder = None
        with failsafe(_START, unless=UsageError):
            recorder = entry.enter(args, kwargs)
        if recorder is None:
            return function(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            with failsafe(_END):
                recorder._exit(error)
            raise
        with failsafe(_END):
            recorder._exit(None, result)
        return result

    return wrapper


def _recording_coroutine(function: Callable[..., Any], entry: _Entry) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        recorder = None
        with failsafe(_START, unless=UsageError):
            await let_startup_finish()
            recorder = entry.enter(args, kwargs)
        if recorder is None:
            return await function(*args, **kwargs)
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            with failsafe(_END):
                recorder._exit(error)
            raise
        with failsafe(_END):
            recorder._exit(None, result)
        return result

    return wrapper


@overload
def record(name: str | None = None, /) -> Recorder: ...
@overload
def record(*, name: str) -> Recorder: ...
@overload
def record(name: F, /) -> F: ...
def record(name: Any = None) -> Any:
    """Record a block, or each call of a function, as one run.

    Write `with record() as run:` or `async with record() as run:`, where `run` is a `Recorder` whose
    `trace_id` names the tape. Or write `@record` or `@record("name")` above a function or method, sync
    or async. Libraries are instrumented when the first run starts, so `instrument()` is not needed.

    `name` is what listings call the run: by default "run", or the decorated function's name. It raises
    `UsageError` if `name` is no string, or if the function is a generator.
    """
    return Recorder()(name) if callable(name) else Recorder(name)
