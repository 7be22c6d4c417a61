"""psycopg 3 and its pool.

psycopg writes each operation once, as a generator that a sync or async `wait` drives. Each generator that
talks to the server is wrapped to hand a `Statement` up to `wait`, which makes it a step.
"""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, replaying, untracked
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.sql import statements
from otel_replay._instrumentors.sql.postgres_stand_ins import Offline
from otel_replay._instrumentors.sql.postgres_statements import SEAMS, Operation, Rollback, Statement


def _is_ours(connection: Any) -> bool:
    if vars(connection).get("_in_statement"):
        return False
    return current() is not None or statements.in_housekeeping() or type(connection.pgconn) is Offline


def _announce(
    sort: type[Statement], wrapped: Any, owner: Any, args: Any, kwargs: Any
) -> Generator[Any, Any, Any]:
    connection = owner.connection
    # psycopg raises its own errors for these, before it sends anything.
    misuse = (
        owner.closed
        or connection.closed
        or (issubclass(sort, Rollback) and (connection._num_transactions or connection._tpc))
    )
    if _is_ours(connection) and not misuse:
        return (yield sort(owner, wrapped, args, kwargs))
    return (yield from wrapped(*args, **kwargs))


def _wait(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if not _is_ours(connection):
        return wrapped(*args, **kwargs)

    def run(statement: Statement) -> Any:
        connect = statement.connector()
        return wrapped(statement.run(connect and connect()), *args[1:], **kwargs)

    for task in (operation := Operation(args[0])):
        with operation:
            if isinstance(task, Statement):
                operation.reply = task.finish(task.begin().pull(partial(run, task), last=True))
            else:
                with untracked():
                    operation.reply = wrapped(task, *args[1:], **kwargs)
    return operation.reply


async def _async_wait(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if not _is_ours(connection):
        return await wrapped(*args, **kwargs)

    async def run(statement: Statement) -> Any:
        connect = statement.connector()
        return await wrapped(statement.run(connect and await connect()), *args[1:], **kwargs)

    for task in (operation := Operation(args[0])):
        with operation:
            if isinstance(task, Statement):
                operation.reply = task.finish(await task.begin().apull(partial(run, task), last=True))
            else:
                with untracked():
                    operation.reply = await wrapped(task, *args[1:], **kwargs)
    return operation.reply


def _offline_connection(cls: Any, args: Any, kwargs: Any) -> Any:
    connection = cls(Offline(connect=partial(cls.connect, *args, **kwargs)))
    connection._autocommit = bool(kwargs.get("autocommit"))
    connection.prepare_threshold = kwargs.get("prepare_threshold", connection.prepare_threshold)
    for name in ("row_factory", "cursor_factory"):
        setattr(connection, name, kwargs.get(name) or getattr(connection, name))
    if context := kwargs.get("context"):
        connection._adapters = type(context.adapters)(context.adapters)
    return connection


def _connect(wrapped: Any, cls: Any, args: Any, kwargs: Any) -> Any:
    with statements.Connecting():
        if replaying():
            return _offline_connection(cls, args, kwargs)
        with untracked():
            return wrapped(*args, **kwargs)


async def _async_connect(wrapped: Any, cls: Any, args: Any, kwargs: Any) -> Any:
    with statements.Connecting():
        if replaying():
            return _offline_connection(cls, args, kwargs)
        with untracked():
            return await wrapped(*args, **kwargs)


def _unless_offline(wrapped: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    if type(owner._conn.pgconn) is not Offline:
        yield from wrapped(*args, **kwargs)


def _not_on_tape(what: str, wrapped: Any, _owner: Any, args: Any, kwargs: Any) -> Any:
    return refuse(what) if replaying() else wrapped(*args, **kwargs)


def _quoted(wrapped: Any, _query: Any, args: Any, kwargs: Any) -> Any:
    # Quoting needs a real PGconn or none at all.
    connection = getattr(args[0] if args else kwargs.get("context"), "connection", None)
    return wrapped(None) if connection and type(connection.pgconn) is Offline else wrapped(*args, **kwargs)


def install(module: ModuleType, patch: Patcher) -> None:
    if module.__name__ == "psycopg_pool":
        for name in ("_connect", "_check_connection", "check_connection", "_reset_connection"):
            patch.wrap(module.ConnectionPool, name, statements.as_housekeeping)
            patch.wrap(module.AsyncConnectionPool, name, statements.as_async_housekeeping)
        return
    for cls, connect, wait in [
        (module.Connection, _connect, _wait),
        (module.AsyncConnection, _async_connect, _async_wait),
    ]:
        patch.wrap(cls, "connect", connect)
        patch.wrap(cls, "wait", wait)
        patch.wrap(cls, "notifies", partial(_not_on_tape, "psycopg's notifies()"))
        patch.wrap(cls, "_should_cancel", lambda wrapped, *_: not replaying() and wrapped())
    patch.set(module, "connect", module.Connection.connect)
    for (public, name), sort in SEAMS.items():
        patch.wrap(_declaring(getattr(module, public), name), name, partial(_announce, sort))
    for name, what in [("_start_copy_gen", "COPY"), ("_stream_send_gen", "psycopg's Cursor.stream()")]:
        patch.wrap(_declaring(module.Cursor, name), name, partial(_not_on_tape, what))
    for name in ("_sync_gen", "_exit_gen", "_fetch_gen"):
        patch.wrap(_declaring(module.Pipeline, name), name, _unless_offline)
    for cls in (module.sql.Identifier, module.sql.Literal):
        patch.wrap(cls, "as_bytes", _quoted)


def _declaring(cls: type, name: str) -> type:
    """The base that the sync and async classes share."""
    return next(base for base in cls.__mro__ if name in vars(base))
