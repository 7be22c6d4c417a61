"""sqlite3 and aiosqlite. The driver's types can't be patched, so `connect` gives subclasses of them."""

from __future__ import annotations

import contextvars
import inspect
import sqlite3
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import (
    Original,
    Patcher,
    Replacement,
    Role,
    classify,
    fail_open,
    require_parameters,
)
from otel_replay._instrumentors.sql import sqlite_unreached
from otel_replay._instrumentors.sql.connections import Connecting
from otel_replay._instrumentors.sql.sqlite_connection import Connection, mixed

_FACTORY = 5  # its place among the arguments of `connect`


class _Connect(Replacement):
    """Takes the place of `sqlite3.connect`."""

    on = True  # a name that still holds it after `uninstrument()` gives plain connections
    watching = False  # the process has replayed, so connections that are out of our reach are watched

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self.on:
            return self.__wrapped__(*args, **kwargs)
        return fail_open(_connect, self.__wrapped__, self, args, kwargs)

    def start_watching(self, patch: Patcher) -> None:
        self.watching = True
        sqlite_unreached.watch_all(patch)


def _connect(wrapped: Original, connect: _Connect, args: Any, kwargs: Any) -> Any:
    positional = len(args) > _FACTORY
    factory = args[_FACTORY] if positional else kwargs.get("factory", sqlite3.Connection)
    if not (isinstance(factory, type) and issubclass(factory, sqlite3.Connection)):
        made = wrapped(*args, **kwargs)
        if connect.watching and isinstance(made, sqlite3.Connection) and not isinstance(made, Connection):
            sqlite_unreached.watch(made)
        return made
    theirs: type = factory
    if positional:
        args = (*args[:_FACTORY], mixed(theirs, Connection), *args[_FACTORY + 1 :])
    else:
        kwargs = kwargs | {"factory": mixed(theirs, Connection)}
    with Connecting():
        return wrapped(*args, **kwargs)


def _in_callers_context(wrapped: Original, _instance: Any, args: Any, kwargs: Any) -> Any:
    """Have aiosqlite's thread, which may be older than the run, call a function in the caller's context."""
    if not args:
        return wrapped(**kwargs)
    return wrapped(partial(contextvars.copy_context().run, args[0]), *args[1:], **kwargs)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `module`, which is sqlite3 or aiosqlite."""
    if module.__name__ == "aiosqlite":
        require_parameters(module.Connection.__init__, "connector")
        require_parameters(module.Connection._execute, "fn")
        classify(Role.QUIET, "aiosqlite")
        patch.wrap(module, "Connection.__init__", _in_callers_context)
        patch.wrap(module, "Connection._execute", _in_callers_context)
        return
    native = inspect.unwrap(module.connect)  # other instrumentation may have wrapped it
    connect = _Connect(native, "sqlite3")
    patch.rebind(connect)
    if module.dbapi2.connect is native:  # rebinding spares a name that its module does not export
        patch.set(module.dbapi2, "connect", connect)
    patch.on_undo(partial(setattr, connect, "on", False))
    patch.for_replay(connect.start_watching)
