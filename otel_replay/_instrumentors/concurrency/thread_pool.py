"""The jobs of a `multiprocessing.pool.ThreadPool`, which `multiprocessing.dummy` and joblib use too.

Each chunk of a call is a job. So is the delivery of its result, which calls the program's callbacks and
decides the order of `imap_unordered`.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from otel_replay._boundary import (
    Abort,
    Patcher,
    Role,
    Scope,
    classify,
    current,
    enter,
    failsafe,
    leave,
    require,
    require_parameters,
    starter,
    untracked,
)
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency import initializers, joblib
from otel_replay._instrumentors.concurrency.choices import SLICE
from otel_replay._instrumentors.concurrency.jobs import Job
from otel_replay._instrumentors.concurrency.points import SyncPoint, take_position

_BATCH = "_otel_replay_batch"  # an attribute of a call's result
_TURN = "_otel_replay_turn"  # an attribute of a pool: the lock under which a replay delivers its results
_WHAT = "a pool's job"
_TERMINATED = "TERMINATE"  # a state of a pool


class _Batch:
    """The jobs of one call, such as `map`. `scope` is the background if they stay off the tape."""

    def __init__(self, caller: Scope, pool: Any) -> None:
        owner = starter()
        self.caller, self._pool = caller, pool
        self.scope = caller.session.background
        self._ordered = owner is not None and owner.records_waits and caller.session.format > 1
        if owner and self._ordered:
            self.scope = caller.child(Label.JOB.made_by(owner.package))
        self.deliveries: dict[int, Job] = {}  # by the number of their chunk
        self.turn = vars(pool).setdefault(_TURN, threading.Lock()) if caller.session.replaying else None

    def job(self, number: int, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return what a worker is to call for the chunk with that number."""
        job, delivery = (
            Job(self.scope or self.caller, not self._ordered, package=package) for package in ("", "result")
        )
        delivery.holders.clear()  # a callback may go back to the caller's scope, as joblib's does
        self.deliveries[number] = delivery
        return functools.partial(self._run, job, function)

    def _run(self, job: Job, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if job.start and job.start.taped and not job.start.came() and self._is_dropped(job.start):
            return None
        try:
            return job.run(function, *args, **kwargs)
        except Abort as abort:  # a worker passes on only an `Exception`, and dies of anything else
            raise abort.error from None

    def _is_dropped(self, start: SyncPoint) -> bool:
        """Hold a job that never started in the recording, until the pool ends or the replay stalls."""
        released = threading.Event()

        def release(_: bool) -> bool:
            released.set()
            return bool(self._pool._state != _TERMINATED)

        start.session.arrange(start.name, None, release)
        with untracked():
            while self._pool._state != _TERMINATED and not released.wait(SLICE):
                pass
        return bool(self._pool._state == _TERMINATED)

    def each(self, tasks: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        """Yield the pool's tasks as jobs. The pool's own thread reads the program's iterable here."""
        while True:
            token = enter(self.scope)
            try:
                task = next(tasks, None)
            except Abort:
                return
            finally:
                leave(token)
            if task is None:
                return
            with failsafe(_WHAT, self.caller.session):
                result, number, function, args, kwargs = task
                task = result, number, self.job(number, function), args, kwargs
            yield task


_applying: ContextVar[_Batch | None] = ContextVar("otel_replay.applying", default=None)


def _apply_async(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None or not (args or "func" in kwargs):
        return wrapped(*args, **kwargs)
    batch, others = _Batch(scope, pool), dict(kwargs)
    job = batch.job(0, args[0] if args else others.pop("func"))
    token = _applying.set(batch)
    try:
        return wrapped(job, *args[1:], **others)
    finally:
        _applying.reset(token)


def _new_result(wrapped: Any, result: Any, args: Any, kwargs: Any) -> None:
    """Give the result of `apply_async` its batch, before a worker can have finished."""
    wrapped(*args, **kwargs)
    if batch := _applying.get():
        vars(result)[_BATCH] = batch


def _tasks(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """The wrapper of the generator that every kind of `map` hands to the pool."""
    tasks, scope = wrapped(*args, **kwargs), current()
    if scope is None or (result := pool._cache.get(args[0])) is None:  # an empty map is done already
        return tasks
    batch = vars(result)[_BATCH] = _Batch(scope, pool)
    return batch.each(tasks)


def _set(wrapped: Any, result: Any, args: Any, kwargs: Any) -> Any:
    """Deliver a chunk's result. A replay waits for its turn on a new thread, as the pool has only one."""
    batch = vars(result).get(_BATCH)
    job = batch and batch.deliveries.pop(args[0], None)
    if not job:
        return wrapped(*args, **kwargs)
    if batch.turn is None:
        return job.run(wrapped, *args, **kwargs)
    with untracked():
        _thread.start_new_thread(_deliver, (job, batch.turn, functools.partial(wrapped.function, *args)))
    return None


def _deliver(job: Job, turn: threading.Lock, deliver: Callable[[], object]) -> None:
    def in_turn() -> None:
        with turn:
            deliver()

    with contextlib.suppress(Abort):
        job.run(in_turn)


def _terminate(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """Terminating drops the jobs that have not started, so it has a position."""
    scope = current()
    if scope is not None and scope.session.format > 1:
        take_position(scope, Label.END)
    return wrapped(*args, **kwargs)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `multiprocessing.pool`."""
    pool = module.ThreadPool
    require(pool, "_cache", "_state")
    require_parameters(pool._guarded_task_generation, "result_job", "func", "iterable")
    classify(Role.PLUMBING, "multiprocessing.pool")
    patch.wrap(pool, "__init__", initializers.new_thread_pool, outside_runs=False)
    patch.wrap(pool, "apply_async", _apply_async, outside_runs=False)
    patch.wrap(pool, "_guarded_task_generation", _tasks, outside_runs=False)
    patch.wrap(pool, "terminate", _terminate, outside_runs=False)
    patch.wrap(module.ApplyResult, "__init__", _new_result, outside_runs=False)
    for result in (module.ApplyResult, module.MapResult, module.IMapIterator, module.IMapUnorderedIterator):
        require_parameters(result._set, "i")
        patch.wrap(result, "_set", _set, outside_runs=lambda result: _BATCH in vars(result))
    patch.later("joblib.parallel", joblib.install)
