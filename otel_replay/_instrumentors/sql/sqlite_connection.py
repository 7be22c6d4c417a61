"""A sqlite3 connection whose statements are steps.

On replay the connection underneath is an empty one in memory. It never runs the program's statements,
but keeps the driver's own behaviour: its attributes, its errors once closed, and `sqlite3.Row`.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, wraps
from typing import Any

from otel_replay._boundary import Abort, Original, current, fail_open, replaying
from otel_replay._boundary.faults import Wrapper
from otel_replay._instrumentors.common.uncaptured import reach, refuse
from otel_replay._instrumentors.sql.connections import report_failed_commit
from otel_replay._instrumentors.sql.housekeeping import in_housekeeping
from otel_replay._instrumentors.sql.sqlite_cursor import WRAPPERS, Cursor, Execution
from otel_replay._instrumentors.sql.sqlite_state import ConnectionState
from otel_replay._instrumentors.sql.statements import statement

_Connection: Any = sqlite3.Connection


@lru_cache(maxsize=256)
def mixed(theirs: type, ours: type) -> type:
    """Return the program's own subclass, with ours between it and the driver's type."""
    if issubclass(ours, theirs):
        return ours
    if issubclass(theirs, ours):
        return theirs
    names = {"__module__": theirs.__module__, "__qualname__": theirs.__qualname__}
    return type(theirs.__name__, (theirs, ours), names)


def _open(wrapped: Original, connection: Connection, args: Any, kwargs: Any) -> None:
    connection._replay_state.locate(args[0] if args else kwargs.get("database"))
    if not replaying() or not (args or "database" in kwargs):
        wrapped(*args, **kwargs)
        return
    wrapped(":memory:", *args[1:], **{name: kwargs[name] for name in kwargs if name != "database"})
    _Connection.set_authorizer(connection, _refuse_statements)
    connection._replay_state.open_real = lambda real: _Connection.__init__(real, *args, **kwargs)


def _refuse_statements(action: int, *_details: object) -> int:
    """Keep a cursor that is not ours from answering a replay out of the empty database."""
    if action == sqlite3.SQLITE_TRANSACTION or not replaying():
        return sqlite3.SQLITE_OK
    with suppress(Abort):  # SQLite would swallow it. The replay remembers the error.
        refuse("a statement on a sqlite3 cursor that was not made by Connection.cursor()")
    return sqlite3.SQLITE_DENY


def _cursor(wrapped: Original, _connection: Connection, args: Any, kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    if len(given) == 1 and isinstance(given[0], type) and issubclass(given[0], sqlite3.Cursor):
        return wrapped(mixed(given[0], Cursor))
    return wrapped(*args, **kwargs)


def _commit(wrapped: Original, connection: Connection, args: Any, _kwargs: Any) -> None:
    scope = current()
    if scope and connection._replay_state.transaction.commit_is_step():
        cursor = wrapped.also(_Connection.cursor, connection, Cursor)
        call = statement("COMMIT", context=connection._replay_state.context(scope))
        Execution(scope, cursor, wrapped).run(call, *args)
        return
    try:
        if _end_quietly(connection, _Connection.commit):
            wrapped(*args)
    except sqlite3.DatabaseError as error:
        if not isinstance(error, sqlite3.ProgrammingError):  # a replay meets that one too
            report_failed_commit()
        raise


def _rollback(wrapped: Original, connection: Connection, args: Any, _kwargs: Any) -> None:
    if _end_quietly(connection, _Connection.rollback):
        wrapped(*args)


def _end_quietly(connection: Connection, end: Callable[[Any], object]) -> bool:
    """End a transaction without a step. Return True if the driver is to be told."""
    state = connection._replay_state
    if in_housekeeping():
        state.when_live(end)
    if real := state.transaction.end_quietly():
        state.in_transaction = False
        return real
    # The driver raises here if the connection is closed. From Python 3.12 it may open the next transaction.
    state.in_transaction = getattr(connection, "autocommit", None) is False
    _Connection.cursor(connection)
    return False


def _exit(wrapped: Original, connection: Connection, args: Any, kwargs: Any) -> bool:
    if any(detail is not None for detail in args):
        _rollback(wrapped, connection, args, kwargs)
        return False
    try:
        _commit(wrapped, connection, args, kwargs)
    except sqlite3.Error:
        with suppress(sqlite3.Error):
            if _end_quietly(connection, _Connection.rollback):
                _Connection.rollback(connection)
        raise
    return False


def _in_transaction(wrapped: Original, connection: Connection, _args: Any, _kwargs: Any) -> Any:
    actual = wrapped()
    return connection._replay_state.in_transaction if replaying() else actual


def _set_up(wrapped: Original, connection: Connection, args: Any, kwargs: Any) -> Any:
    """Make a call that the real connection will need too, if a replay opens one."""
    result, method = wrapped(*args, **kwargs), getattr(_Connection, wrapped.__name__)
    connection._replay_state.when_live(lambda real: method(real, *args, **kwargs))
    return result


def _not_on_tape(wrapped: Original, connection: Connection, args: Any, kwargs: Any) -> Any:
    reach(f"sqlite3's Connection.{wrapped.__name__}()")
    connection._replay_state.go_live(connection, wrapped)
    return wrapped(*args, **kwargs)


def _method(name: str, wrapper: Wrapper) -> Any:
    """Return a method that sends the driver's method of that name through `wrapper`, failing open."""
    native = getattr(_Connection, name)

    @wraps(native)
    def method(self: Connection, /, *args: Any, **kwargs: Any) -> Any:
        return fail_open(wrapper, native.__get__(self, type(self)), self, args, kwargs)

    return method


def _on_new_cursor(name: str) -> Any:
    """Return a method that runs a statement on a new cursor, as the driver's method of that name does."""
    native, wrapper = getattr(sqlite3.Cursor, name), WRAPPERS[name]

    @wraps(getattr(_Connection, name))
    def method(self: Connection, /, *args: Any, **kwargs: Any) -> Any:
        cursor = _Connection.cursor(self, Cursor)
        return fail_open(wrapper, native.__get__(cursor, Cursor), cursor, args, kwargs)

    return method


class Connection(_Connection):  # type: ignore[misc]
    """Gives cursors whose statements are steps, and decides which commits are."""

    __init__ = _method("__init__", _open)
    execute = _on_new_cursor("execute")
    executemany = _on_new_cursor("executemany")
    executescript = _on_new_cursor("executescript")

    @cached_property
    def _replay_state(self) -> ConnectionState:
        return ConnectionState()

    def cursor(self, /, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return fail_open(_cursor, super().cursor, self, args, kwargs)
        return super().cursor(Cursor)

    def commit(self) -> Any:
        return fail_open(_commit, super().commit, self, (), {})

    def rollback(self) -> Any:
        return fail_open(_rollback, super().rollback, self, (), {})

    def __exit__(self, kind: object, error: object, traceback: object, /) -> Any:
        return fail_open(_exit, super().__exit__, self, (kind, error, traceback), {})

    @property
    def in_transaction(self) -> Any:
        return fail_open(_in_transaction, lambda: _Connection.in_transaction.__get__(self), self, (), {})


_OTHER_METHODS: dict[Wrapper, tuple[str, ...]] = {
    _set_up: (
        *("create_function", "create_aggregate", "create_window_function", "create_collation"),
        *("set_authorizer", "set_progress_handler", "set_trace_callback", "setconfig", "setlimit"),
        *("enable_load_extension", "load_extension"),
    ),
    _not_on_tape: ("backup", "blobopen", "serialize", "deserialize"),
}
for _wrapper, _names in _OTHER_METHODS.items():
    for _name in _names:
        if hasattr(_Connection, _name):  # which depends on how Python and SQLite were built
            setattr(Connection, _name, _method(_name, _wrapper))

Connection.__module__ = "sqlite3"
