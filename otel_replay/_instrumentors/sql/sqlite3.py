"""sqlite3 and aiosqlite. The driver's types can't be patched, so `connect` gives subclasses of them."""

from __future__ import annotations

import contextvars
import gc
import sqlite3
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, Role, classify, replaying
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.sql.sqlite_connection import Connection, mixed
from otel_replay._instrumentors.sql.statements import Connecting
from otel_replay.errors import Abort

_FACTORY = 4  # its place among the arguments after the database


class _Connect(Replacement):
    def __call__(self, database: Any, *args: Any, **kwargs: Any) -> Any:
        positional = len(args) > _FACTORY
        factory = args[_FACTORY] if positional else kwargs.get("factory", sqlite3.Connection)
        if not isinstance(factory, type):
            return _watched(self.__wrapped__(database, *args, **kwargs))
        if positional:
            args = (*args[:_FACTORY], mixed(factory, Connection), *args[_FACTORY + 1 :])
        else:
            kwargs["factory"] = mixed(factory, Connection)
        with Connecting():
            return self.__wrapped__(database, *args, **kwargs)


def _watched(connection: sqlite3.Connection) -> sqlite3.Connection:
    """Keep a replay from running statements on a connection that is out of our reach."""

    def on_statement(_sql: str) -> None:
        if replaying():
            connection.interrupt()
            # SQLite would swallow the error. The replay remembers it.
            with suppress(Abort):
                refuse("a statement on a sqlite3 connection that was opened before instrument()")

    with suppress(sqlite3.ProgrammingError):  # closed, or another thread's
        connection.set_trace_callback(on_statement)
    return connection


def _in_callers_context(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    # aiosqlite runs each call on the connection's thread, which may be older than the run.
    return wrapped(partial(contextvars.copy_context().run, args[0]), *args[1:], **kwargs)


def install(module: ModuleType, patch: Patcher) -> None:
    if module.__name__ == "aiosqlite":
        classify(Role.QUIET, "aiosqlite")
        patch.wrap(module, "Connection.__init__", _in_callers_context)
        patch.wrap(module, "Connection._execute", _in_callers_context)
        return
    connect = _Connect(module.connect, "sqlite3")
    patch.rebind(connect)
    # Only now, or rebinding would also replace the original that this keeps for undoing.
    patch.set(module.dbapi2, "connect", connect)
    for holder in gc.get_referrers(sqlite3.Connection):
        if type(holder) is sqlite3.Connection:
            _watched(holder)
