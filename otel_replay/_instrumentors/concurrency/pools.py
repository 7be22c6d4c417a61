"""The jobs of a `ThreadPoolExecutor`. On replay the same ones start, and the same ones are cancelled."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from otel_replay._boundary import Patcher, Scope, current, replaying, require
from otel_replay._instrumentors.concurrency import initializers
from otel_replay._instrumentors.concurrency.choices import names
from otel_replay._instrumentors.concurrency.jobs import Job, is_a_task_of_its_own
from otel_replay._instrumentors.concurrency.points import SyncPoint
from otel_replay.errors import Refused

if TYPE_CHECKING:
    from concurrent.futures import Future

_REPLAYED = "_otel_replay_jobs"  # an attribute of a pool: the futures that a replay gave it


def _submit(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None or not args:
        return wrapped(*args, **kwargs)
    if _uses_interpreters(pool):
        _leaving_the_interpreter(scope)
        return wrapped(*args, **kwargs)
    job = Job(scope, has_future=True, package="" if is_a_task_of_its_own(scope) else None)
    submit = functools.partial(wrapped, job.run, *args, **kwargs)
    if job.start is None:
        return submit()
    with initializers.submitting(job.start.scope, pool) as adds_worker:
        future = _submit_as_recorded(job.start, pool, submit, adds_worker) if job.start.taped else submit()
    names[future] = job.start.scope.task
    if scope.session.replaying:
        future.add_done_callback(lambda _: job.retire())
        vars(pool).setdefault(_REPLAYED, WeakSet()).add(future)
    return future


def _new(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    if _uses_interpreters(pool):
        return wrapped(*args, **kwargs)
    return initializers.new_executor(wrapped, pool, args, kwargs)


def _uses_interpreters(pool: object) -> bool:
    """Whether this is Python 3.14's `InterpreterPoolExecutor`, which pickles its jobs."""
    module = sys.modules.get("concurrent.futures.interpreter")
    return module is not None and isinstance(pool, module.InterpreterPoolExecutor)


def _leaving_the_interpreter(scope: Scope) -> None:
    """No patch and no guard reaches another interpreter, so only a tool can hold such a job."""
    if replaying():
        scope.session.abort(
            Refused("A replay can't guard a job in another interpreter. Submit it inside a tool.")
        )
    if not scope.root:
        scope.session.mark_inexact("a job ran in another interpreter")


def _submit_as_recorded(start: SyncPoint, pool: Any, submit: Callable[[], Any], adds_worker: bool) -> Any:
    """On replay jobs are quick, which must change neither how many run at once nor which get to start."""
    if not start.came():
        return _never_started(start, submit)
    while pool._idle_semaphore.acquire(timeout=0):  # a pool that counts on an idle worker adds none
        pass
    if not adds_worker and pool._threads:
        pool._idle_semaphore.release()
    future = submit()
    future.cancel = _too_late
    return future


def _too_late() -> bool:
    """Takes the place of `cancel` for a job that started in the recording."""
    return False


def _never_started(start: SyncPoint, submit: Callable[[], Future[Any]]) -> Future[Any]:
    """A future for a job that the recording cancelled while it was queued.

    The job is submitted after all if the replay stalls with the future still open.
    """
    from concurrent.futures import Future, InvalidStateError

    future: Future[Any] = Future()

    def notify_waiters(_: object) -> None:
        if future.cancelled():
            future.set_running_or_notify_cancel()  # as a worker does when it comes to a cancelled job

    def pass_on(job: Future[Any]) -> None:
        with contextlib.suppress(InvalidStateError):
            if (error := job.exception()) is not None:
                future.set_exception(error)
            else:
                future.set_result(job.result())

    def start_after_all(_: bool) -> bool:
        if future.done():
            return False
        try:
            submit().add_done_callback(pass_on)
        except RuntimeError:  # the pool is shut down
            future.cancel()
        return True

    future.add_done_callback(notify_waiters)
    start.session.arrange(start.name, None, start_after_all)
    return future


def _shutdown(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """On replay, `cancel_futures` cancels only the jobs that never started in the recording."""
    if kwargs.get("cancel_futures") and _REPLAYED in vars(pool):
        for future in list(vars(pool).pop(_REPLAYED)):
            future.cancel()
        kwargs = kwargs | {"cancel_futures": False}  # it would drop the jobs that refused, too
    return wrapped(*args, **kwargs)


def install(pool: type, patch: Patcher) -> None:
    """Patch the class `ThreadPoolExecutor`."""
    require(pool, "_idle_semaphore", "_threads")
    patch.wrap(pool, "__init__", _new, outside_runs=False)
    patch.wrap(pool, "submit", _submit)
    patch.wrap(pool, "shutdown", _shutdown)
