"""Threads and pool jobs belong to the run that started them, and start, sleep and end in its order."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from weakref import WeakSet

from otel_replay._boundary import (
    Abort,
    Patcher,
    Replacement,
    Scope,
    current,
    enter,
    leave,
    scope_in,
    starter,
)
from otel_replay._instrumentors.concurrency import thread_waits as waits
from otel_replay._instrumentors.concurrency.choices import names

# Their threads outlive the job that they were started for.
_POOLS = ("concurrent.futures.", "anyio.", "multiprocessing.pool")


class Job:
    """Work that `parent` hands to another thread."""

    def __init__(self, parent: Scope, shared: bool = False) -> None:
        owner = None if shared else starter()
        # A job often runs in a copy of the starter's context, which may hold an ancestor's scope.
        self.holders = {parent, scope_in(None) or parent}
        self.scope = parent.child(f"{owner.package}.job") if owner else parent.session.background
        self.ordered = owner is not None and owner.records_waits
        self.taped = False  # the tape says whether and when it starts
        if self.scope and self.ordered:
            parent.session.expect(self.scope, f"{self.scope.task}/end")
            self.taped = parent.session.expect(self.scope, f"{self.scope.task}/start")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        scope, thread = self.scope, threading.get_ident()
        token = enter(scope)
        if scope and self.ordered:
            for holder in self.holders:
                holder.jobs[thread] = scope
            scope.session.reach(scope, f"{scope.task}/start")
        try:
            yield
        finally:
            if scope and self.ordered:
                for holder in self.holders:
                    holder.jobs.pop(thread, None)
                scope.session.reach(scope, f"{scope.task}/end")
            leave(token)

    def ended(self, _: object = None) -> None:
        if self.scope and self.ordered:
            self.scope.session.rest(self.scope, ended=True)


def _start(wrapped: Any, thread: threading.Thread, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None or thread.ident is not None:
        return wrapped(*args, **kwargs)
    target = getattr(thread, "_target", None) or thread.run
    job, run = Job(scope, str(getattr(target, "__module__", "")).startswith(_POOLS)), thread.run
    own = vars(thread).get("run")

    def bound() -> None:
        vars(thread).pop("run") if own is None else vars(thread).update(run=own)
        try:
            # The replay reports it where it ends; a traceback from each thread would only repeat it.
            with contextlib.suppress(Abort), job.running():
                run()
        finally:
            job.ended()

    vars(thread)["run"] = bound
    return wrapped(*args, **kwargs)


def _submit(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None or not args:
        return wrapped(*args, **kwargs)
    job, function = Job(scope), args[0]

    def bound(*args: Any, **kwargs: Any) -> Any:
        with job.running():
            return function(*args, **kwargs)

    submit = functools.partial(wrapped, bound, *args[1:], **kwargs)
    if job.taped and job.scope:
        future = waits.submit_as_recorded(scope, f"{job.scope.task}/start", pool, submit)
    else:
        future = submit()
    if job.scope and job.ordered:
        names[future] = job.scope.task
        if scope.session.replaying:
            future.add_done_callback(job.ended)
            vars(pool).setdefault(waits.JOBS, WeakSet()).add(future)
    return future


class _Sleep(Replacement):
    def __call__(self, seconds: float, /) -> None:
        scope = current()
        owner = scope and starter()
        if not scope or not owner or not owner.records_waits:
            return self.__wrapped__(seconds)  # type: ignore[no-any-return]
        point = scope.name(f"{owner.package}.sleep")
        taped = scope.session.expect(scope, point)
        self.__wrapped__(min(seconds, 0) if taped else seconds)
        scope.session.reach(scope, point)


def install(module: ModuleType, patch: Patcher) -> None:
    if module is threading:
        patch.wrap(threading.Thread, "start", _start)
        patch.rebind(_Sleep(time.sleep, "time"))
        waits.install_for_threads(patch)
    else:
        patch.wrap(module.ThreadPoolExecutor, "submit", _submit)
        waits.install_for_futures(patch, module.ThreadPoolExecutor)
