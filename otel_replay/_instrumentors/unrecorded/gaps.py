"""Finds a recording's gaps: whatever passes one of the guard's seams outside any step."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, Role, current, failsafe, fault, note_gap
from otel_replay._guard import processes, seams, sockets, temporary
from otel_replay._guard.accounts import on_whose_account
from otel_replay._guard.attempts import Attempt, Seam

_patchers: list[Patcher] = []  # the one in force is the last


def install(_module: ModuleType, patch: Patcher) -> None:
    """Watch the guard's seams, and the calls that the guard knows by their audit events.

    A recording adds no audit hook, which could never be removed and would slow down every `id()`.
    """
    for table in (*seams.TABLES.values(), sockets.AUDITED, processes.AUDITED):
        seams.install(table, patch, _watch)
    sockets.note_accepted(patch)
    processes.watch_older(patch, _watch)
    temporary.note_names(patch)
    functions = [(getattr(os, name, None), seam) for name, seam in processes.BUILT_IN.items()]
    patch.rebind(*(_Watched(found, seam) for found, seam in functions if type(found) is BuiltinFunctionType))
    if not _patchers and hasattr(os, "register_at_fork"):  # such a hook can't be removed
        os.register_at_fork(before=_before_fork)
    _patchers[:] = [patch]


def _watch(seam: Seam, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Note a gap if a recording's own code makes a call that its replay would refuse."""
    scope = current()
    if scope is None or scope.root or scope.session.replaying:
        return
    with failsafe("a call that is no step"):
        attempt = seam(*args, **kwargs)
        if attempt and _is_the_programs(attempt):
            note_gap(f"no step covers the call to {attempt.action}")


def _is_the_programs(attempt: Attempt) -> bool:
    return on_whose_account(attempt.effect, sys._getframe()) not in (Role.LOOKUP, Role.TELEMETRY)


def _before_fork(is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
    if not is_finalizing() and _patchers[-1].on:
        with failsafe("the start of a process"):
            _watch(processes.START, (), {})


class _Watched(Replacement):
    """Takes the place of a built-in function of `os`."""

    def __init__(self, original: Callable[..., Any], seam: Seam) -> None:
        super().__init__(original, "os")
        self._seam = seam

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            _watch(self._seam, args, kwargs)
        except Exception as error:
            fault(error, "the start of a process")
        return self.__wrapped__(*args, **kwargs)
