"""Threads and pool jobs belong to the run that started them, and start, sleep and end in its order."""

from __future__ import annotations

import contextlib
import threading
import time
from types import ModuleType
from typing import Any

from otel_replay._boundary import Abort, Patcher, Replacement, current, failsafe, require
from otel_replay._data.signals import from_signal_handler
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency import future_waits, pools, thread_waits
from otel_replay._instrumentors.concurrency.jobs import Job
from otel_replay._instrumentors.concurrency.points import sync_point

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


class _Sleep(Replacement):
    """Takes the place of `time.sleep`. A sleep that is on the tape takes no time on replay."""

    def __call__(self, seconds: float, /) -> None:
        point = None
        if scope := current():
            with failsafe("a sleep"):
                point = sync_point(scope, Label.SLEEP)
        try:
            self.__wrapped__(min(seconds, 0) if point and point.taped else seconds)
        except BaseException as error:
            with failsafe("a sleep"):
                if point and (isinstance(error, KeyboardInterrupt) or from_signal_handler(error)):
                    point.session.mark_inexact("a signal interrupted a sleep, which a replay lets finish")
            raise
        if point:
            with failsafe("a sleep"):
                point.reach()


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `threading`, or `concurrent.futures.thread`."""
    if module is threading:
        require(threading.Thread, "_target", "_ident")
        patch.wrap(threading.Thread, "start", _start)
        patch.rebind(_Sleep(time.sleep, "time"))
        thread_waits.install(patch)
    else:
        pools.install(module.ThreadPoolExecutor, patch)
        future_waits.install(patch)
