"""Each sort of statement that psycopg sends: its key, and how its outcome is kept and put back."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from operator import methodcaller
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay._boundary import Call, Original, current
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._data import contexts
from otel_replay._instrumentors.common.context_fields import fingerprint
from otel_replay._instrumentors.sql import statements
from otel_replay._instrumentors.sql.connections import report_failed_commit
from otel_replay._instrumentors.sql.housekeeping import in_housekeeping
from otel_replay._instrumentors.sql.parameters import LazyParameters, is_lazy
from otel_replay._instrumentors.sql.postgres_stand_ins import IDLE, Loader, Result, stored
from otel_replay._instrumentors.sql.postgres_statement import Statement
from otel_replay._instrumentors.sql.postgres_steps import Answered, BegunAfterwards, Step

_declared: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # by server-side cursor, its query


def _plain(parameters: Any) -> Any:
    """Unwrap each Json(...), which holds a function beside its data and would be keyed by its type alone."""
    wrappers = sys.modules["psycopg.types.json"].Json, sys.modules["psycopg.types.json"].Jsonb

    def plain(value: Any) -> Any:
        return value.obj if isinstance(value, wrappers) else value

    if isinstance(parameters, Mapping):
        return {name: plain(value) for name, value in parameters.items()}
    return [plain(value) for value in parameters] if isinstance(parameters, list | tuple) else parameters


class Rollback(Statement):
    """A rollback, which is never a step."""

    flushes = ()  # psycopg does so itself

    def call(self) -> Call:
        return statements.statement("ROLLBACK")

    def begin(self, driver: Original) -> Step:
        self.is_step = False
        real = self.state.transaction.end_quietly() and self.connector() is None
        return UNRECORDED if real else Answered({"state": IDLE})


class Commit(Rollback):
    """A commit, which is a step where `Transaction` says so."""

    def call(self) -> Call:
        return statements.statement("COMMIT")

    def begin(self, driver: Original) -> Step:
        if self.state.transaction.commit_is_step():
            return Statement.begin(self, driver)
        return super().begin(driver)

    def failed(self, error: BaseException) -> None:
        super().failed(error)
        if not self.is_step:
            report_failed_commit()


class Query(Statement):
    """A cursor's `execute`."""

    flushes = (methodcaller("_communicate_gen"), methodcaller("_fetch_gen", flush=True))

    def call(self) -> Call:
        return statements.statement(self.text(), _plain(self.args[1]))

    def outcome(self) -> dict[str, Any]:
        cursor = self.owner
        results = [stored(result, cursor) for result in cursor._results]
        return {
            "results": results,
            "rowcount": cursor.rowcount,
            "tag": cursor._statusmessage,
        }

    def restore(self, outcome: dict[str, Any]) -> Any:
        cursor = self.owner
        cursor._reset()
        cursor._tx, cursor._last_query = Loader(), None
        cursor._results = [Result(result) for result in outcome["results"]]
        if cursor._results:
            cursor._select_current_result(0)
        cursor._rowcount = outcome["rowcount"]
        if outcome["tag"]:
            cursor._statusmessage = outcome["tag"]


class Many(Query):
    """A cursor's `executemany`."""

    _rows: LazyParameters | None = None

    def call(self) -> Call:
        rows = None if is_lazy(self.args[1]) else [_plain(row) for row in self.args[1]]
        return statements.statement(self.text(), rows, many=True)

    def begin(self, driver: Original) -> Step:
        query, given, *rest = self.args
        scope = current()
        if scope is None or in_housekeeping() or not is_lazy(given):
            return super().begin(driver)
        self.note_answers()
        self._rows = rows = LazyParameters(
            scope, self.text(), self.context(), driver.also(iter, given), _plain
        )
        if scope.session.replaying:
            self.args = (query, rows.again(), *rest)
            return rows.begin_replayed()
        self.args = (query, rows.passing(), *rest)
        return BegunAfterwards(rows)

    def failed(self, error: BaseException) -> None:
        super().failed(error)
        if self._rows and isinstance(error, Exception):
            self._rows.raise_own_error()


class Declare(Query):
    """A server-side cursor's `execute`. The cursor's name is in no key: SQLAlchemy makes it from an id()."""

    def call(self) -> Call:
        call = super().call()
        _declared[self.owner] = fingerprint(call.body.decode(errors="replace"))
        return call

    def restore(self, outcome: dict[str, Any]) -> Any:
        super().restore(outcome)
        self.owner._described, self.owner._iter_rows = True, None


class _OnServerCursor(Statement):
    """A statement about a server-side cursor, which is known by the query that declared it."""

    def context(self) -> bytes:
        return contexts.dumps(self.whereabouts() | {"~cursor": _declared.get(self.owner)})


class Fetch(_OnServerCursor):
    """A server-side cursor's request for rows."""

    def call(self) -> Call:
        return statements.statement(f"FETCH FORWARD {self.args[0] or 'ALL'}")

    def outcome(self) -> dict[str, Any]:
        return {"results": [stored(self.owner.pgresult, self.owner)]}

    def restore(self, outcome: dict[str, Any]) -> Any:
        cursor, result = self.owner, Result(outcome["results"][0])
        cursor.pgresult, cursor._tx = result, Loader()
        cursor._tx.set_pgresult(result)
        return cursor._tx.load_rows(0, result.ntuples, cursor._make_row_maker())


class Move(_OnServerCursor):
    """A server-side cursor's `scroll`."""

    def call(self) -> Call:
        return statements.statement("MOVE {1} {0}".format(*self.args))


class Close(_OnServerCursor):
    """The closing of a server-side cursor."""

    def call(self) -> Call:
        return statements.statement("CLOSE")


# By public class and private name, each of psycopg's generators that sends a statement.
SEAMS: dict[tuple[str, str], type[Statement]] = {
    ("Connection", "_exec_command"): Statement,
    ("Connection", "_commit_gen"): Commit,
    ("Connection", "_rollback_gen"): Rollback,
    ("Cursor", "_execute_gen"): Query,
    ("Cursor", "_executemany_gen_pipeline"): Many,
    ("Cursor", "_executemany_gen_no_pipeline"): Many,
    ("ServerCursor", "_declare_gen"): Declare,
    ("ServerCursor", "_fetch_gen"): Fetch,
    ("ServerCursor", "_scroll_gen"): Move,
    ("ServerCursor", "_close_gen"): Close,
}
