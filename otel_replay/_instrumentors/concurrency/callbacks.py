"""The done-callbacks of a `concurrent.futures.Future` are tasks of the run that added them."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Abort, Patcher, Role, current, untracked
from otel_replay._boundary.callsite import origin
from otel_replay._instrumentors.concurrency.choices import SLICE, decided, patience
from otel_replay._instrumentors.concurrency.jobs import Job


class _Callback:
    """Calls `function` as `job`. `adder` is a thread that must not be held up by it."""

    def __init__(self, job: Job, function: Callable[[Any], object]) -> None:
        self._job, self._function = job, function
        self.adder: int | None = None

    def __call__(self, future: Any) -> None:
        if self.adder == threading.get_ident():
            with untracked():
                _thread.start_new_thread(self._call, (future,))
        else:
            self._call(future)

    def _call(self, future: Any) -> None:
        with contextlib.suppress(Abort):  # the replay reports it, and the pool keeps its worker
            self._job.run(self._function, future)


def _add_done_callback(wrapped: Any, future: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    function = args[0] if len(args) == 1 and not kwargs else kwargs.get("fn") if len(kwargs) == 1 else None
    if scope is None or not callable(function) or len(args) + len(kwargs) != 1:
        return wrapped(*args, **kwargs)
    frame = sys._getframe(1)
    while origin(frame).name.startswith("otel_replay._boundary.") and frame.f_back:
        frame = frame.f_back
    adder = origin(frame)
    if not adder.records_waits or scope.session.format == 1:  # such as asyncio, which links two futures
        return wrapped(*args, **kwargs)
    # A library's callbacks may run under its locks, where waiting for a position would hold up others.
    if adder.role is not Role.USER:
        return wrapped(_Callback(Job(scope, package=adder.package, ordered=False), function))
    callback = _Callback(Job(scope, package=adder.package), function)
    # A future that is done calls it at once. A replay keeps to the recording, however quick its job is.
    if decided("done", future.done()):
        for _ in patience(scope, [future]):
            scope.session.rest(scope)
            with untracked(), future._condition:
                future._condition.wait_for(future.done, SLICE)
    elif scope.session.replaying:
        callback.adder = threading.get_ident()
    try:
        return wrapped(callback)
    finally:
        callback.adder = None


def install(patch: Patcher) -> None:
    """Patch `Future`."""
    from concurrent.futures import Future

    patch.wrap(Future, "add_done_callback", _add_done_callback, outside_runs=False)
