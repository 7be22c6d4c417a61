"""psycopg 3 and its pool. On replay psycopg's own Python code runs on a connection that leads nowhere."""

from __future__ import annotations

import sys
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, replaying, require, require_parameters, untracked
from otel_replay._instrumentors.common.uncaptured import reach
from otel_replay._instrumentors.sql.connections import Connecting
from otel_replay._instrumentors.sql.housekeeping import as_async_housekeeping, as_housekeeping
from otel_replay._instrumentors.sql.postgres_answers import ADDRESS_FIELDS, Address
from otel_replay._instrumentors.sql.postgres_stand_ins import Offline
from otel_replay._instrumentors.sql.postgres_statement import Waits
from otel_replay._instrumentors.sql.postgres_statements import SEAMS
from otel_replay._instrumentors.sql.postgres_waiting import announce, async_wait, wait

# By public class, the private names that are read, set or called while a statement runs.
_PRIVATE_NAMES = {
    "Connection": ("_adapters", "_autocommit", "_num_transactions", "_pipeline", "_tpc"),
    "Cursor": (
        *("_last_query", "_make_row_maker", "_pgconn", "_reset", "_results", "_rowcount"),
        *("_select_current_result", "_statusmessage", "_tx"),
    ),
    "ServerCursor": ("_described", "_iter_rows"),
    "Pipeline": ("_communicate_gen", "_conn", "_fetch_gen", "_sync_gen"),
}
# The first parameters of the generators whose arguments go in a key.
_PARAMETERS = {
    ("Connection", "_exec_command"): ("command",),
    ("Cursor", "_execute_gen"): ("query", "params"),
    ("Cursor", "_executemany_gen_pipeline"): ("query", "params_seq"),
    ("Cursor", "_executemany_gen_no_pipeline"): ("query", "params_seq"),
    ("ServerCursor", "_declare_gen"): ("query", "params"),
    ("ServerCursor", "_fetch_gen"): ("num",),
    ("ServerCursor", "_scroll_gen"): ("value", "mode"),
    ("Pipeline", "_fetch_gen"): ("flush",),
}


def _connect(original: Original, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    with Connecting():
        if replaying():
            return _offline_connection(cls, args, kwargs)
        with untracked():
            return original(cls, *args, **kwargs)


async def _async_connect(original: Original, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    with Connecting():
        if replaying():
            return _offline_connection(cls, args, kwargs)
        with untracked():
            return await original(cls, *args, **kwargs)


def _offline_connection(cls: Any, args: Any, kwargs: Any) -> Any:
    """Return a connection like the one that `cls.connect(*args, **kwargs)` gives, without opening it."""
    connection = cls(Offline(connect=partial(cls.connect, *args, **kwargs), address=_address(args, kwargs)))
    connection._autocommit = bool(kwargs.get("autocommit"))
    connection.prepare_threshold = kwargs.get("prepare_threshold", connection.prepare_threshold)
    for name in ("row_factory", "cursor_factory"):
        setattr(connection, name, kwargs.get(name) or getattr(connection, name))
    if context := kwargs.get("context"):
        connection._adapters = type(context.adapters)(context.adapters)
    return connection


def _address(args: Any, kwargs: Any) -> Address:
    """Return as much of the database's address as the arguments of `connect` give."""
    psycopg = sys.modules["psycopg"]
    try:
        given = psycopg.conninfo.conninfo_to_dict(args[0] if args else kwargs.get("conninfo", "")) | kwargs
    except psycopg.ProgrammingError:  # a replay may be given a dummy
        given = kwargs
    return {name: str(given[name]) for name in ADDRESS_FIELDS if given.get(name)}


def _unless_offline(wrapped: Original, pipeline: Any, args: Any, kwargs: Any) -> Any:
    return _no_waits() if type(pipeline._conn.pgconn) is Offline else wrapped(*args, **kwargs)


def _no_waits() -> Waits:
    yield from ()


def _should_cancel(wrapped: Original, _connection: Any, args: Any, kwargs: Any) -> Any:
    return not replaying() and wrapped(*args, **kwargs)


def _not_on_tape(what: str, wrapped: Original, _owner: Any, args: Any, kwargs: Any) -> Any:
    reach(what)
    return wrapped(*args, **kwargs)


def _quoted(wrapped: Original, _query: Any, args: Any, kwargs: Any) -> Any:
    """Quote a name or value, which needs a real PGconn or none at all."""
    connection = getattr(args[0] if args else kwargs.get("context"), "connection", None)
    return wrapped(None) if connection and type(connection.pgconn) is Offline else wrapped(*args, **kwargs)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `module`, which is psycopg or psycopg_pool."""
    if module.__name__ == "psycopg_pool":
        for name in ("_connect", "_check_connection", "check_connection", "_reset_connection"):
            patch.wrap(module.ConnectionPool, name, as_housekeeping)
            patch.wrap(module.AsyncConnectionPool, name, as_async_housekeeping)
        return
    _check(module)
    for cls, connect, waiting in [
        (module.Connection, _connect, wait),
        (module.AsyncConnection, _async_connect, async_wait),
    ]:
        patch.intercept(cls.connect.__func__, connect)
        patch.wrap(cls, "wait", waiting)
        patch.wrap(cls, "notifies", partial(_not_on_tape, "psycopg's notifies()"))
        patch.wrap(cls, "_should_cancel", _should_cancel)
    for (public, name), sort in SEAMS.items():
        patch.wrap(_declaring(getattr(module, public), name), name, partial(announce, sort))
    for name, what in [("_start_copy_gen", "COPY"), ("_stream_send_gen", "psycopg's Cursor.stream()")]:
        patch.wrap(_declaring(module.Cursor, name), name, partial(_not_on_tape, what))
    for name in ("_sync_gen", "_exit_gen", "_fetch_gen"):
        patch.wrap(_declaring(module.Pipeline, name), name, _unless_offline)
    for cls in (module.sql.Identifier, module.sql.Literal):
        patch.wrap(cls, "as_bytes", _quoted)


def _check(module: ModuleType) -> None:
    require(module, "adapt.Transformer", "conninfo.conninfo_to_dict", "sql.as_string", "types.json.Jsonb")
    require(module.pq.PGconn, "_encoding")
    for public, names in _PRIVATE_NAMES.items():
        require(getattr(module, public), *names)
    for (public, name), parameters in _PARAMETERS.items():
        require_parameters(getattr(_declaring(getattr(module, public), name), name), *parameters)


def _declaring(cls: type, name: str) -> type:
    """Return the base that defines `name`, which the sync and async classes share."""
    require(cls, name)
    return next(base for base in cls.__mro__ if name in vars(base))
