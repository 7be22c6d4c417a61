"""A pool's `initializer` is a job of the run that made the pool, once for each worker.

An older pool may have its workers already, so its initializer is no part of a run.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from otel_replay._boundary import Abort, Scope, current, starter
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.jobs import Job

_PACKAGE = "initializer"  # in the place of a package, in the labels of these jobs
_JOB = "_otel_replay_initializer"  # an attribute of a worker's thread, until its initializer runs
_RUN = "_otel_replay_run"  # an attribute of an executor with an initializer: the session that made it

_next: ContextVar[Job | None] = ContextVar("otel_replay.initializer", default=None)


def _replace(args: Any, kwargs: Any, position: int, make: Callable[[Scope, Any], Any]) -> tuple[Any, Any]:
    """Return a pool's arguments, with `make(scope, initializer)` for an initializer that is to be a job."""
    given = args[position] if len(args) > position else kwargs.get("initializer")
    scope, owner = current(), starter()
    if not (callable(given) and scope and scope.session.format > 1 and owner and owner.records_waits):
        return args, kwargs
    if len(args) > position:
        return (*args[:position], make(scope, given), *args[position + 1 :]), kwargs
    return args, kwargs | {"initializer": make(scope, given)}


def new_thread_pool(wrapped: Any, _pool: Any, args: Any, kwargs: Any) -> Any:
    """The wrapper of `ThreadPool.__init__`, which starts all of the workers."""

    def make(scope: Scope, initializer: Any) -> Any:
        parent = scope.child(Label.JOB.made_by(_PACKAGE))

        def initialize(*args: Any) -> None:
            with contextlib.suppress(Abort):  # the pool would start another worker, for ever
                Job(parent, package=_PACKAGE).run(initializer, *args)

        return initialize

    args, kwargs = _replace(args, kwargs, 1, make)
    return wrapped(*args, **kwargs)


def new_executor(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """The wrapper of `ThreadPoolExecutor.__init__`. Its workers start one by one, as jobs are submitted."""

    def make(scope: Scope, initializer: Any) -> Any:
        vars(pool)[_RUN] = scope.session

        def initialize(*args: Any) -> Any:
            job = vars(threading.current_thread()).pop(_JOB, None)
            return job.run(initializer, *args) if job else initializer(*args)

        return initialize

    args, kwargs = _replace(args, kwargs, 2, make)
    return wrapped(*args, **kwargs)


@contextlib.contextmanager
def submitting(job: Scope, pool: Any) -> Iterator[bool]:
    """A block that submits a job. It gives False if the tape says that this started no worker."""
    if vars(pool).get(_RUN) is not job.session:
        yield True
        return
    initializer = Job(job, package=_PACKAGE)
    token = _next.set(initializer)
    try:
        yield not (initializer.start and initializer.start.taped) or initializer.start.came()
    finally:
        _next.reset(token)


def give_to(worker: threading.Thread) -> None:
    """Give a pool's thread that is about to start the job in which to run its initializer, if it has one."""
    if job := _next.get():
        vars(worker)[_JOB] = job
