"""Keeps a replay from running statements on sqlite3 connections that are not of our subclass.

Those were opened before `instrument()`, or by a factory that is no class. SQLite's trace callback is
the only hook that they have. It is put on when the process first replays, so a recording never has it.
"""

from __future__ import annotations

import gc
import sqlite3
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from otel_replay._boundary import Abort, Patcher, replaying
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.sql.sqlite_connection import Connection

_FROZEN_BY_PYTHON = 1000  # Python 3.12 starts with a few hundred objects frozen


class _Watcher:
    """A trace callback that calls the program's own. It does not keep its connection alive."""

    def __init__(self) -> None:
        self.displaced: Callable[[str], object] | None = None

    def __call__(self, sql: str) -> None:
        if replaying():
            for connection in _unreached():
                if _watcher_of(connection) is self:
                    connection.interrupt()
            with suppress(Abort):  # SQLite would swallow it. The replay remembers the error.
                refuse("a statement on a sqlite3 connection that was opened before instrument()")
        if self.displaced is not None:
            self.displaced(sql)


def watch_all(patch: Patcher) -> None:
    """Watch each connection that is out of our reach, until `patch` is undone."""
    patch.on_undo(_release_all)
    for connection in _unreached():
        watch(connection)


def watch(connection: sqlite3.Connection) -> None:
    """Put a watcher on `connection`, in front of any trace callback that it has."""
    if _watcher_of(connection):
        return
    watcher, held = _Watcher(), gc.get_referents(connection)
    with suppress(sqlite3.ProgrammingError):  # closed, or another thread's
        sqlite3.Connection.set_trace_callback(connection, watcher)
        # The driver has no way to ask for the callback: it is whatever the connection has let go of.
        still_held = list(map(id, gc.get_referents(connection)))
        for member in held:
            if id(member) in still_held:
                still_held.remove(id(member))
            elif callable(member):
                watcher.displaced = member


def _release_all() -> None:
    for connection in _unreached():
        if watcher := _watcher_of(connection):
            with suppress(sqlite3.ProgrammingError):
                sqlite3.Connection.set_trace_callback(connection, watcher.displaced)


def _watcher_of(connection: sqlite3.Connection) -> _Watcher | None:
    return next((member for member in gc.get_referents(connection) if type(member) is _Watcher), None)


def _unreached() -> list[sqlite3.Connection]:
    objects = _all_objects()
    kinds = {
        id(kind)
        for kind in {id(kind): kind for kind in map(type, objects)}.values()
        if issubclass(kind, sqlite3.Connection) and not issubclass(kind, Connection)
    }
    return [found for found in objects if id(type(found)) in kinds] if kinds else []


def _all_objects() -> Iterable[Any]:
    """Return what the collector tracks. It does not list what `gc.freeze()` hid, so that is walked to."""
    level = gc.get_objects()
    if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        return level
    level.append(sys.modules)
    for top in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(top):
            if frame.f_globals is not globals():
                level += frame.f_locals.values()
    found = {id(member): member for member in level}
    while level:
        referents = filter(gc.is_tracked, gc.get_referents(*level))
        new = {id(member): member for member in referents if id(member) not in found}
        found |= new
        level = list(new.values())
    return found.values()
