"""A sqlite3 connection and cursor whose statements are steps.

On replay the connection underneath is an empty one in memory. It never runs the program's statements,
but keeps the driver's own behaviour: its attributes, its errors once closed, and `sqlite3.Row`.
"""

from __future__ import annotations

import itertools
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from otel_replay._boundary import OpenStep, begin, current, replaying
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.sql import statements

_Cursor: Any = sqlite3.Cursor
_Connection: Any = sqlite3.Connection
# Rows are read in batches that double, so a program that wants few rows of many is not slowed.
_FIRST_BATCH, _LARGEST_BATCH = 2, 4096


@cache
def mixed(theirs: type, ours: type) -> type:
    """The program's own subclass, with ours between it and the driver's type."""
    if issubclass(ours, theirs) or issubclass(theirs, ours):
        return ours if issubclass(ours, theirs) else theirs
    return type(theirs.__name__, (theirs, ours), {"__module__": theirs.__module__})


class _Rows:
    """One statement's step: what executing it gave, batches of rows, and then its end or its error."""

    def __init__(self, step: OpenStep) -> None:
        self.step = step
        self.ready: deque[Any] = deque()
        self.facts: dict[str, Any] = {"more": False}
        self.batch = _FIRST_BATCH
        self.ending: BaseException = StopIteration()
        self.error: Exception | None = None

    def pull(self, cursor: Cursor, execute: Callable[[], Any] | None = None) -> None:
        self.facts = self.step.pull(partial(self._read, cursor, execute))
        stored = self.facts.pop("rows", ())
        if not self.step.live:
            self.ready.extend(map(statements.unlabelled, stored))
        cursor.connection._pending = self.facts["in_transaction"]
        if not self.facts["more"]:
            try:
                self.step.pull(statements.raising(self.ending))
            except StopIteration:
                pass
            except Exception as error:
                self.error = error

    def _read(self, cursor: Any, execute: Callable[[], Any] | None) -> dict[str, Any]:
        facts: dict[str, Any] = {"more": False}
        rows: list[Any] = []
        factory = cursor.row_factory
        try:
            if execute:
                execute()
                facts["columns"] = [column[0] for column in cursor.description or ()]
            cursor.row_factory = None
            rows.extend(itertools.islice(iter(partial(_Cursor.fetchone, cursor), None), self.batch))
            facts["more"] = len(rows) == self.batch
        except Exception as error:
            self.ending = error
        finally:
            cursor.row_factory = factory
        self.batch = min(2 * self.batch, _LARGEST_BATCH)
        if rows:
            self.ready.extend(rows)
            facts["rows"] = statements.labelled([column[0] for column in cursor.description], rows)
        return facts | {
            "rowcount": _Cursor.rowcount.__get__(cursor),
            "lastrowid": _Cursor.lastrowid.__get__(cursor),
            "in_transaction": cursor.connection.in_transaction,
        }


class Cursor(_Cursor):  # type: ignore[misc]
    _rows: _Rows | None = None

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self._run(_Cursor.execute, sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Any:
        return self._run(_Cursor.executemany, sql, list(parameters) if current() else parameters)

    def executescript(self, sql: str, /) -> Any:
        return self._run(_Cursor.executescript, sql)

    def _run(self, method: Any, sql: str, *parameters: Any) -> Any:
        self._leave()
        connection = self.connection

        def execute() -> Any:
            connection._go_live()
            return method(self, sql, *parameters)

        if statements.in_housekeeping() and replaying():
            if connection._open:
                connection._setup.append(lambda: method(_Cursor(connection), sql, *parameters))
            return self._describe([])
        if current() is None or statements.in_housekeeping() or type(sql) is not str:
            return execute()
        self._rows = rows = _Rows(
            begin(statements.statement(sql, *parameters, many=method is _Cursor.executemany))
        )
        rows.pull(self, execute)
        connection._transaction.after_statement(rows.facts["in_transaction"], rows.step.live)
        if "columns" not in rows.facts:
            self._raise(rows)
        return self if rows.step.live else self._describe(rows.facts["columns"])

    def _describe(self, columns: list[str]) -> Any:
        # Only a query can set `description` where sqlite3.Row reads it. This one touches no table.
        names = ",".join('0 AS "{}"'.format(name.replace('"', '""')) for name in columns)
        return _Cursor.execute(self, f"SELECT {names} WHERE 0" if names else "")

    def _raise(self, rows: _Rows) -> None:
        error, rows.error = rows.error, None
        if error:
            raise error

    def _leave(self) -> None:
        rows, self._rows = self._rows, None
        if rows:
            rows.step.close()

    def __next__(self) -> Any:
        rows = self._rows
        if rows is None:
            return _Cursor.__next__(self)
        if not rows.ready and rows.facts["more"]:
            rows.pull(self)
        if not rows.ready:
            self._check()
            self._raise(rows)
            raise StopIteration
        row = rows.ready.popleft()
        return row if self.row_factory is None else self.row_factory(self, row)

    def _check(self) -> None:
        """Once it has no rows left, have the driver raise its errors for a closed or misused cursor."""
        if self._rows and not self._rows.facts["more"]:
            _Cursor.fetchone(self)

    def _rest(self) -> Iterator[Any]:
        self._check()
        return iter(partial(Cursor.__next__, self), self)

    def fetchone(self) -> Any:
        return next(self._rest(), None) if self._rows else _Cursor.fetchone(self)

    def fetchmany(self, size: int | None = None) -> Any:
        size = self.arraysize if size is None else size
        if self._rows is None:
            return _Cursor.fetchmany(self, size)
        return list(itertools.islice(self._rest(), size if size > 0 else None))

    def fetchall(self) -> Any:
        if self._rows is None:
            return _Cursor.fetchall(self)
        rows, found = self._rows, []
        rows.batch = _LARGEST_BATCH
        for row in self._rest():
            found.append(row)
            if self.row_factory is None:
                found += rows.ready
                rows.ready.clear()
        return found

    @property
    def rowcount(self) -> Any:
        return self._rows.facts["rowcount"] if self._rows else super().rowcount

    @property
    def lastrowid(self) -> Any:
        return self._rows.facts["lastrowid"] if self._rows else super().lastrowid

    def close(self) -> None:
        if rows := self._rows:
            rows.step.close()
            rows.ready.clear()
            rows.facts["more"] = False
        super().close()

    def __del__(self) -> None:
        self._leave()


class Connection(_Connection):  # type: ignore[misc]
    # What would open the real database, as long as a replay has not needed it.
    _open: Callable[[], None] | None = None
    # Whether the tape says that a transaction is open.
    _pending = False

    def __init__(self, database: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(":memory:" if replaying() else database, *args, **kwargs)
        self._transaction = statements.Transaction()
        self._setup: list[Callable[[], Any]] = []
        if replaying():
            self._open = partial(_Connection.__init__, self, database, *args, **kwargs)

    def _go_live(self) -> None:
        """A statement is to run for real after all: in a fork, or once the replay is over."""
        self._pending = False
        if self._open:
            kept = {name: getattr(self, name) for name in ("row_factory", "text_factory", "isolation_level")}
            attributes = dict(vars(self))
            self._open()  # which clears them all
            self.__dict__.update(attributes, _open=None)
            for name, value in kept.items():
                setattr(self, name, value)
            while self._setup:
                self._setup.pop(0)()

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(mixed(factory, Cursor) if isinstance(factory, type) else factory)

    def execute(self, *args: Any) -> Any:
        return Connection.cursor(self).execute(*args)

    def executemany(self, *args: Any) -> Any:
        return Connection.cursor(self).executemany(*args)

    def executescript(self, *args: Any) -> Any:
        return Connection.cursor(self).executescript(*args)

    @property
    def in_transaction(self) -> Any:
        return self._pending if replaying() else super().in_transaction

    def commit(self) -> None:
        if self._transaction.commit_is_step():
            Connection.cursor(self)._run(lambda *_: _Connection.commit(self), "COMMIT")
            return
        try:
            self._end_quietly(_Connection.commit)
        except sqlite3.DatabaseError:
            statements.mark_failed_commit()
            raise

    def rollback(self) -> None:
        self._end_quietly(_Connection.rollback)

    def _end_quietly(self, end: Any) -> None:
        self._pending = False
        if self._open and statements.in_housekeeping():
            self._setup.append(partial(end, self))
        if self._transaction.end_quietly():
            end(self)

    def __exit__(self, error_type: Any, *_: Any) -> Any:
        if error_type is not None:
            Connection.rollback(self)
            return False
        try:
            Connection.commit(self)
        except sqlite3.Error:
            with suppress(sqlite3.Error):
                Connection.rollback(self)
            raise
        return False


def _repeated_when_live(name: str) -> Any:
    def method(self: Connection, *args: Any, **kwargs: Any) -> Any:
        action = partial(getattr(_Connection, name), self, *args, **kwargs)
        if self._open:
            self._setup.append(action)
        return action()

    return method


def _not_on_tape(name: str) -> Any:
    def method(self: Connection, *args: Any, **kwargs: Any) -> Any:
        if replaying():
            refuse(f"sqlite3's Connection.{name}()")
        self._go_live()
        return getattr(_Connection, name)(self, *args, **kwargs)

    return method


for _names, _make in [
    ("create_function create_aggregate create_window_function create_collation", _repeated_when_live),
    ("set_authorizer enable_load_extension load_extension", _repeated_when_live),
    ("backup blobopen serialize deserialize", _not_on_tape),
]:
    for _name in _names.split():
        if hasattr(_Connection, _name):
            setattr(Connection, _name, _make(_name))

Connection.__module__ = Cursor.__module__ = "sqlite3"
