"""joblib's threads, whose jobs get the same names whichever thread happens to hand them to the pool."""

from __future__ import annotations

import time
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, enter, leave, require, untracked
from otel_replay._data.tasks import Label

_DISPATCHER = "_otel_replay_dispatcher"  # an attribute of a `Parallel`: the scope that starts its jobs


def _start(wrapped: Any, parallel: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    vars(parallel).pop(_DISPATCHER, None)
    if scope is not None and scope.session.format > 1 and getattr(parallel._backend, "uses_threads", False):
        vars(parallel)[_DISPATCHER] = scope.child(Label.JOB.made_by("joblib"))
    return wrapped(*args, **kwargs)


def _dispatch(wrapped: Any, parallel: Any, args: Any, kwargs: Any) -> Any:
    """The caller and the callbacks of finished jobs race to do this, one at a time."""
    if _DISPATCHER not in vars(parallel):
        return wrapped(*args, **kwargs)
    token = enter(vars(parallel)[_DISPATCHER])
    try:
        return wrapped(*args, **kwargs)
    finally:
        leave(token)


class _Time:
    """Takes the place of the module `time` in joblib, which polls for results as often as timing has it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def time(self) -> float:
        scope = current()
        if scope is None or scope.session.format == 1:
            return time.time()
        with untracked():
            return time.time()

    def sleep(self, seconds: float) -> None:
        scope = current()
        if scope is None or scope.session.format == 1:
            return time.sleep(seconds)
        scope.session.rest(scope)
        with untracked():
            return time.sleep(seconds)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `joblib.parallel`."""
    if not hasattr(module.Parallel, "_start"):  # before 1.3. Its jobs are the pool's, under changing names.
        return
    require(module, "time", "Parallel._backend")
    patch.wrap(module.Parallel, "_start", _start)
    patch.wrap(module.Parallel, "dispatch_one_batch", _dispatch, outside_runs=False)
    patch.set(module, "time", _Time())
