"""A sqlite3 cursor whose statements are steps."""

from __future__ import annotations

import operator
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from itertools import islice, repeat
from typing import Any

from otel_replay._boundary import (
    Call,
    OpenStep,
    Original,
    Scope,
    begin,
    current,
    enter,
    fail_open,
    fault,
    leave,
    replaying,
    untracked,
)
from otel_replay._boundary.faults import Wrapper
from otel_replay._instrumentors.sql.housekeeping import in_housekeeping
from otel_replay._instrumentors.sql.parameters import LazyParameters, is_lazy
from otel_replay._instrumentors.sql.sqlite_rows import (
    LiveRows,
    Part,
    TapedRows,
    allow_gathering,
    driver_rowcount,
    end_step,
)
from otel_replay._instrumentors.sql.sqlite_state import ConnectionState, is_in_transaction
from otel_replay._instrumentors.sql.statements import raising, statement

_Cursor: Any = sqlite3.Cursor
_driver_lastrowid = _Cursor.lastrowid.__get__


class Cursor(_Cursor):  # type: ignore[misc]
    """While recording, the driver does each read when the program asks, and the tape is told afterwards."""

    row_factory: Any
    _rows: LiveRows | TapedRows | None = None

    def execute(self, /, *args: Any, **kwargs: Any) -> Any:
        return fail_open(WRAPPERS["execute"], super().execute, self, args, kwargs)

    def executemany(self, /, *args: Any, **kwargs: Any) -> Any:
        return fail_open(WRAPPERS["executemany"], super().executemany, self, args, kwargs)

    def executescript(self, /, *args: Any, **kwargs: Any) -> Any:
        return fail_open(WRAPPERS["executescript"], super().executescript, self, args, kwargs)

    def __next__(self) -> Any:
        rows = self._rows
        if rows is None:
            return _Cursor.__next__(self)
        factory = self.row_factory
        if isinstance(rows, LiveRows):
            # The tape takes the plain row. SQLite's callbacks are no part of the run: a replay calls none.
            self.row_factory, token = None, enter(None)
            try:
                row = _Cursor.fetchone(self)
            except Exception as error:
                try:
                    rows.add_error(self, error)
                except Exception as ours:
                    fault(ours, "a query's error", rows.scope.session)
                raise
            finally:
                self.row_factory = factory
                leave(token)
            try:
                if row is None:
                    rows.add_rows(self, [], more=False)
                else:
                    rows.add_row(self, row)
            except Exception as ours:
                fault(ours, "a query's rows", rows.scope.session)
        else:
            if not rows.more:
                _Cursor.fetchone(self)  # for the driver's errors about a closed or misused cursor
            row = rows.take_one()
        if row is None:
            raise StopIteration
        return row if factory is None else factory(self, row)

    def fetchone(self) -> Any:
        if self._rows is None:
            return _Cursor.fetchone(self)
        try:
            return Cursor.__next__(self)
        except StopIteration:
            return None

    def fetchmany(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._rows is None:
            return _Cursor.fetchmany(self, *args, **kwargs)
        return fail_open(_fetchmany, super().fetchmany, self, args, kwargs)

    def fetchall(self) -> Any:
        if self._rows is None:
            return _Cursor.fetchall(self)
        return fail_open(_fetch, super().fetchall, self, (), {})

    @property
    def rowcount(self) -> Any:
        return self._rows.rowcount if isinstance(self._rows, TapedRows) else driver_rowcount(self)

    @property
    def lastrowid(self) -> Any:
        return self._rows.lastrowid if isinstance(self._rows, TapedRows) else _driver_lastrowid(self)

    def close(self) -> None:
        super().close()
        if rows := self._rows:
            try:
                rows.close()
            except Exception as error:
                fault(error, "a query's rows", rows.scope.session)

    def __del__(self) -> None:
        if rows := self._rows:
            try:
                rows.close()
            except Exception as error:
                fault(error, "a query's rows", rows.scope.session)


def _fetchmany(wrapped: Original, cursor: Cursor, args: Any, kwargs: Any) -> Any:
    size = args[0] if args else kwargs.get("size", cursor.arraysize)
    if type(size) is not int or size <= 0:
        # What such a size means depends on Python's release: an error, no rows or all of them.
        with untracked(), closing(sqlite3.Connection(":memory:")) as scratch:
            sample = scratch.execute("VALUES (1)")
            sample.arraysize = cursor.arraysize
            if not wrapped.also(sample.fetchmany, *args, **kwargs):
                return []
        size = operator.index(size)
    return _fetch(wrapped, cursor, args, kwargs, size if size > 0 else None)


def _fetch(wrapped: Original, cursor: Cursor, args: Any, kwargs: Any, limit: int | None = None) -> Any:
    """Read up to `limit` rows, in bulk unless the program's own row factory has to run between them."""
    rows, factory = cursor._rows, cursor.row_factory
    if factory is not None and factory is not sqlite3.Row:
        return wrapped.also(list, islice(map(Cursor.__next__, repeat(cursor)), limit))
    if isinstance(rows, TapedRows):
        if not rows.more:
            wrapped.also(_Cursor.fetchone, cursor)  # for the driver's errors about a closed or misused cursor
        found = rows.take(limit)
        return found if factory is None else [factory(cursor, row) for row in found]
    assert rows
    try:
        with untracked():
            found = wrapped(*args, **kwargs)
    except Exception as error:
        rows.add_error(cursor, error)
        raise
    rows.add_rows(cursor, found, more=len(found) == limit)
    return found


class Execution:
    """One statement on its way to the driver, or to the tape. `driver` runs it for real."""

    def __init__(self, scope: Scope, cursor: Cursor, driver: Original) -> None:
        self._scope, self._cursor, self._driver = scope, cursor, driver
        self._state: ConnectionState = cursor.connection._replay_state
        self._errors: list[Exception] = []

    def run(self, call: Call, *args: Any) -> None:
        """Make the step of a statement whose key is known beforehand."""
        step = begin(call, self._scope)
        self._finish(call, step, step.pull(partial(self._attempt, *args)))

    def run_lazily(self, sql: str, rows: LazyParameters) -> None:
        """Make the step of an `executemany` whose rows come from an iterator."""
        if not self._scope.session.replaying:
            with untracked():
                part = self._attempt(sql, rows.passing())
            step = rows.begin_recorded(failed=bool(self._errors))
            return self._finish(rows.call, step, step.pull(lambda: part))
        step = rows.begin_replayed()
        try:
            self._finish(rows.call, step, step.pull(partial(self._attempt, sql, rows.again())))
        finally:
            rows.raise_own_error()

    def _attempt(self, *args: Any) -> Part:
        """Run the statement, and return the step's first part. It has no columns if the statement failed."""
        cursor, part = self._cursor, Part(more=False)
        self._state.go_live(cursor.connection, self._driver)
        try:
            self._driver(*args)
        except Exception as error:
            self._errors.append(error)
        else:
            part["columns"] = [column[0] for column in cursor.description or ()]
            part["more"] = bool(part["columns"])
        part["rowcount"], part["lastrowid"] = driver_rowcount(cursor), _driver_lastrowid(cursor)
        part["in_transaction"] = is_in_transaction(cursor.connection)
        return part

    def _finish(self, call: Call, step: OpenStep, part: Part) -> None:
        """Leave the cursor ready to be read, or raise the statement's error."""
        cursor = self._cursor
        self._state.in_transaction = part["in_transaction"]
        self._state.transaction.after_statement(part["in_transaction"], step.live)
        if not step.live:
            cursor._rows = rows = TapedRows(self._scope, call, step, part)
            if "columns" not in part:
                with suppress(sqlite3.ProgrammingError):  # closed or misused, as the recorded error says
                    _set_description(cursor, [])
                rows.raise_error()
            _set_description(cursor, part["columns"])
        elif self._errors:
            step.pull(raising(self._errors.pop()))
        elif part["more"]:
            cursor._rows = LiveRows(self._scope, call, step, part["columns"])
        else:
            end_step(step)


def _set_description(cursor: Cursor, columns: list[str]) -> None:
    # Only a query can set `description` where sqlite3.Row reads it. This one touches no table.
    names = ",".join('0 AS "{}"'.format(name.replace('"', '""')) for name in columns)
    with untracked():
        _Cursor.execute(cursor, f"SELECT {names} WHERE 0" if names else "")


def _execute(
    method: Callable[..., Any], wrapped: Original, cursor: Cursor, args: Any, kwargs: Any
) -> sqlite3.Cursor:
    """Run a statement through the driver's `method`, as a step if the calling code is in a run."""
    rows, cursor._rows = cursor._rows, None
    if rows:
        rows.close()
    connection, scope = cursor.connection, current()
    if connection is None or kwargs or not args or not isinstance(args[0], str):
        wrapped(*args, **kwargs)  # which raises the driver's own error
    elif in_housekeeping() and replaying():
        connection._replay_state.when_live(lambda real: method(_Cursor(real), *args))
        _set_description(cursor, [])
    elif scope is None or in_housekeeping():
        connection._replay_state.go_live(connection, wrapped)
        wrapped(*args)
    else:
        sql, parameters = str.__str__(args[0]), args[1] if len(args) == 2 else None
        many = method is _Cursor.executemany and len(args) == 2
        context = connection._replay_state.context(scope)
        if many and is_lazy(parameters):
            iterator: Any = parameters
            if not hasattr(type(iterator), "__next__"):  # sqlite3 takes an iterator as it is
                iterator = wrapped.also(iter, parameters)
            Execution(scope, cursor, wrapped).run_lazily(sql, LazyParameters(scope, sql, context, iterator))
        else:
            call = statement(sql, parameters, many=many, context=context)
            allow_gathering(call)
            Execution(scope, cursor, wrapped).run(call, *args)
    return cursor


WRAPPERS: dict[str, Wrapper] = {
    name: partial(_execute, getattr(_Cursor, name)) for name in ("execute", "executemany", "executescript")
}

Cursor.__module__ = "sqlite3"
