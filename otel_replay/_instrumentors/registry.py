"""Switches instrumentors on and off: ours, and those that other packages register."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import NamedTuple

from otel_replay._boundary import Patcher, finalisers, guarding, patching, rebinding, untracked
from otel_replay._boundary.gaps import tools_off
from otel_replay._boundary.imports import when_imported
from otel_replay._boundary.patching import switched_off
from otel_replay._instrumentors.table import PARTS, TRIGGERS
from otel_replay._instrumentors.unrecorded import moved
from otel_replay.errors import UsageError

ENTRY_POINTS = "otel_replay.instrumentors"
_FRAMEWORKS = f"{__package__}.frameworks."

patchers: dict[str, Patcher] = {}  # by instrumentor, or part of one

_lock = threading.RLock()
_excluded: frozenset[str] | None = None  # None while nothing is installed
_for_replays: set[str] = set()  # those that stay on though they are excluded, once there has been a replay


class _Instrumentor(NamedTuple):
    module: str  # which has `install(module, patch)`
    triggers: list[str]


def checked(names: Iterable[str]) -> frozenset[str]:
    """Return `names` as a set, or else those in `OTEL_REPLAY_EXCLUDE`. A wrong one raises `UsageError`."""
    chosen = frozenset(names) or frozenset(
        os.environ.get("OTEL_REPLAY_EXCLUDE", "").replace(",", " ").split()
    )
    if unknown := sorted(chosen - _known().keys()):
        raise UsageError(
            f"There is no instrumentor {unknown[0]!r}. Choose from {', '.join(sorted(_known()))}."
        )
    return chosen


def install(excluded: frozenset[str] | None = None) -> None:
    """Switch on every instrumentor but the `excluded`. With no argument, an earlier choice stands."""
    global _excluded
    if _excluded is not None and excluded in (None, _excluded):
        return
    with _lock, untracked(), rebinding.one_pass():
        finalisers.watch(True)
        excluded = checked(()) if excluded is None else excluded
        for name, instrumentor in _known().items():
            if name in excluded - _for_replays:
                _remove(name)
            elif name not in patchers:
                _add(name, instrumentor)
        _excluded = excluded
        patching.excluded.clear()
        patching.excluded.update(excluded)


def install_for_replay() -> None:
    """Do as `install` does. "files" comes on though it is excluded, since it takes writes to the overlay."""
    install()
    with _lock, untracked():
        _for_replays.add("files")
        if "files" not in patchers:
            with rebinding.one_pass():
                _add("files", _known()["files"])


def uninstall() -> None:
    """Switch off every instrumentor, and first the guard, whose patches lie on top of theirs."""
    global _excluded
    if guard := sys.modules.get("otel_replay._guard.guard"):
        guard.uninstall()
    with _lock, rebinding.one_pass():
        for name in reversed(list(patchers)):
            _remove(name)
        finalisers.watch(False)
        _excluded = None
        _for_replays.clear()


@functools.cache
def _known() -> dict[str, _Instrumentor]:
    """By name. An entry point's name is also the module that it patches."""
    from importlib.metadata import entry_points

    added = entry_points(group=ENTRY_POINTS)
    return _ours(TRIGGERS) | {point.name: _Instrumentor(point.module, [point.name]) for point in added}


def _ours(table: dict[str, list[str]]) -> dict[str, _Instrumentor]:
    return {
        path.rpartition(".")[2]: _Instrumentor(f"{__package__}.{path}", triggers)
        for path, triggers in table.items()
    }


def _parts(name: str) -> dict[str, _Instrumentor]:
    return _ours(PARTS.get(name, {}))


def _add(name: str, instrumentor: _Instrumentor) -> Patcher:
    """Have an instrumentor and its parts installed as their modules are imported."""
    patcher = patchers[name] = Patcher(name)
    for trigger in instrumentor.triggers:
        _when_imported(trigger, functools.partial(_apply, instrumentor.module), patcher, instrumentor)
        if landmark := moved.LANDMARKS.get(trigger):
            _when_imported(landmark, functools.partial(moved.require_module, trigger), patcher, instrumentor)
    for part_name, part in _parts(name).items():
        if patcher.on:
            patcher.on_undo(_add(part_name, part).undo)
    return patcher


def _when_imported(
    module: str, action: Callable[[ModuleType, Patcher], None], patcher: Patcher, instrumentor: _Instrumentor
) -> None:
    patcher.later(module, action)
    if instrumentor.module.startswith(_FRAMEWORKS):
        when_imported(module, functools.partial(_check_framework, patcher))


def _check_framework(patcher: Patcher, _module: ModuleType) -> None:
    """If a framework's instrumentor has gone off, its tools can't be skipped, and a replay has to know."""
    if not patcher.on and (gap := switched_off.get(patcher.name)):
        tools_off[patcher.name] = gap
        if guard := guarding():
            guard.check_tools()


def _apply(source: str, module: ModuleType, patcher: Patcher) -> None:
    importlib.import_module(source).install(module, patcher)


def _remove(name: str) -> None:
    for part_name in _parts(name):
        _remove(part_name)
    switched_off.pop(name, None)
    tools_off.pop(name, None)
    if patcher := patchers.pop(name, None):
        patcher.undo()
