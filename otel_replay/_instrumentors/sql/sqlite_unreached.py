"""Keeps a replay from running statements on sqlite3 connections that are not of our subclass.

Those were opened before `instrument()`, or by a factory that is no class. SQLite's trace callback is
the only hook that they have. It is put on when the process first replays, so a recording never has it.
"""

from __future__ import annotations

import gc
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress

from otel_replay._boundary import Abort, Patcher, replaying, untracked
from otel_replay._boundary.heap import Heap
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.sql.sqlite_connection import Connection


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
    """Take the watchers off, but for those of connections that another thread may be using.

    Such a thread holds SQLite's lock while it waits for the GIL to call the watcher, and changing the
    callback holds the GIL while it waits for that lock.
    """
    for connection in _unreached():
        if (watcher := _watcher_of(connection)) and not _is_shared(connection):
            with suppress(sqlite3.ProgrammingError):
                sqlite3.Connection.set_trace_callback(connection, watcher.displaced)


def _is_shared(connection: sqlite3.Connection) -> bool:
    """Whether there are other threads, and the connection lets them in. It tells that only by refusing."""
    if threading.active_count() == 1:
        return False
    refused = threading.Event()

    def knock() -> None:
        try:
            sqlite3.Connection.cursor(connection)
        except sqlite3.ProgrammingError:
            refused.set()

    thread = threading.Thread(target=knock)
    with untracked(), suppress(RuntimeError):  # Python starts no thread while it exits
        thread.start()
        thread.join()
    return not refused.is_set()


def _watcher_of(connection: sqlite3.Connection) -> _Watcher | None:
    return next((member for member in gc.get_referents(connection) if type(member) is _Watcher), None)


def _unreached() -> list[sqlite3.Connection]:
    """Return the connections of every class that does not derive from ours."""
    heap, classes, found = Heap(), [sqlite3.Connection], []
    for cls in classes:
        found += heap.instances(cls)
        classes += [each for each in type.__subclasses__(cls) if not issubclass(each, Connection)]
    return found
