"""Threads and pool jobs belong to the run that started them, and start, sleep and end in its order."""

from __future__ import annotations

import _thread
import contextlib
import queue
import threading
import time
from types import ModuleType
from typing import Any

from otel_replay._boundary import (
    Abort,
    Patcher,
    Replacement,
    current,
    failsafe,
    green,
    require,
    starter,
    untracked,
)
from otel_replay._data.signals import from_signal_handler
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency import (
    callbacks,
    future_waits,
    initializers,
    pools,
    queues,
    stranded,
    thread_waits,
)
from otel_replay._instrumentors.concurrency.jobs import Job
from otel_replay._instrumentors.concurrency.points import SyncPoint, sync_point

# The modules whose threads outlive the job that they were started for.
_POOLS = ("concurrent.futures.", "anyio.", "multiprocessing.pool")


def _start(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    """Start a thread as a job, by shadowing its `run` method until the new thread has looked that up."""
    scope = current()
    if scope is None or getattr(thread, "_ident", True) is not None:  # `start` is going to refuse
        return wrapped(*args, **kwargs)
    run, attributes = thread.run, vars(thread)
    own_run = {"run": run} if "run" in attributes else {}
    module = getattr(attributes.get("_target") or run, "__module__", "")
    job = Job(scope, serves_process=str(module).startswith(_POOLS))
    initializers.give_to(thread)

    def run_as_job() -> None:
        attributes.pop("run", None)
        attributes.update(own_run)
        # The replay reports it where it ends; a traceback from each thread would only repeat it.
        with contextlib.suppress(Abort):
            job.run(run)

    attributes["run"] = run_as_job
    try:
        return wrapped(*args, **kwargs)
    except RuntimeError:  # no thread could be started, and the program may try again
        attributes.pop("run", None)
        attributes.update(own_run)
        raise


def _start_bare_thread(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    """The wrapper of `_thread.start_new_thread`. `threading` holds the original, and does not come here."""
    scope = current()
    owner = starter() if scope and scope.session.format > 1 and args and callable(args[0]) else None
    if not (scope and owner and owner.records_waits) or owner.package == "gevent":  # its pool's workers
        return wrapped(*args, **kwargs)
    job, function = Job(scope), args[0]

    def run_as_job(*args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(Abort):
            job.run(function, *args, **kwargs)

    with untracked():  # it may be gevent's, which would make a second job of it
        return wrapped(run_as_job, *args[1:], **kwargs)


class _Sleep(Replacement):
    """Takes the place of `time.sleep`. A sleep that is on the tape takes no time on replay."""

    def __call__(self, seconds: float, /) -> None:
        point = None
        if scope := current():
            with failsafe("a sleep"):
                point = sync_point(scope, Label.SLEEP)
        is_instant = point is not None and point.taped
        if point and is_instant and _was_cut_off(point):
            _hold(point)
            is_instant = False
        try:
            self.__wrapped__(min(seconds, 0) if is_instant else seconds)
        except BaseException as error:
            with failsafe("a sleep"):
                by_signal = isinstance(error, KeyboardInterrupt) or from_signal_handler(error)
                if point and by_signal and not point.signalled:
                    point.session.mark_inexact("a signal interrupted a sleep, which a replay lets finish")
            raise
        if point:
            with failsafe("a sleep"):
                point.reach()


def _was_cut_off(point: SyncPoint) -> bool:
    """Tell whether the recorded run ended while a thread that it had started was in this sleep."""
    return point.session.format > 2 and bool(point.scope.task) and not (point.came() or point.signalled)


def _hold(point: SyncPoint) -> None:
    """Block the thread until the replay has ended or stalled, since what follows is not on the tape."""
    released = threading.Event()

    def release(_: bool) -> bool:
        released.set()
        return False

    point.session.rest(point.scope)
    point.session.arrange(point.name, None, release)
    with untracked():
        green.wait_until(released)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `threading`, or `concurrent.futures.thread`."""
    if module is threading:
        require(threading.Thread, "_target", "_ident")
        patch.wrap(threading.Thread, "start", _start)
        if getattr(time.sleep, "__module__", "") != "gevent.hub":  # that one has its own patch
            patch.rebind(_Sleep(time.sleep, "time"))
        patch.wrap(_thread, "start_new_thread", _start_bare_thread, outside_runs=False)
        if has_own_queues := queue.Queue.__module__ == "queue":  # gevent's are native
            queues.follow_items(queue, Label.ITEM, patch, thread_waits.landed)
        thread_waits.install(patch)
        if has_own_queues:
            queues.follow_workers(queue, patch)
        patch.for_replay(
            lambda later: later.wrap(threading.Condition, "wait", stranded.wait, outside_runs=False)
        )
    else:
        pools.install(module.ThreadPoolExecutor, patch)
        future_waits.install(patch)
        callbacks.install(patch)
