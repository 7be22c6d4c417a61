"""Stand-ins for libpq's connection and results, on which psycopg's own Python code runs during a replay."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.sql import postgres_answers, statements

IDLE, ACTIVE, INTRANS, INERROR, UNKNOWN = range(5)
_OK, _BAD = 0, 1
TUPLES_OK = 2

# What SQLAlchemy asks on its first connection, for an engine that connected before instrument().
_USUAL_ANSWERS = {
    "select current_schema()": "public",
    "show transaction isolation level": "read committed",
    "show standard_conforming_strings": "on",
}


class Offline:
    """Takes a PGconn's place. `real` is the one that it hides, or `connect` opens one at `address`."""

    status, transaction_status, pipeline_status, backend_pid = _OK, IDLE, 0, 0
    server_version, _encoding, used_gssapi = 170000, "utf-8", False
    host, port, db, user = b"localhost", b"5432", b"postgres", b"postgres"
    hostaddr = password = options = error_message = b""
    info = ()
    notice_handler = notify_handler = None

    def __init__(
        self,
        real: Any = None,
        connect: Callable[[], Any] | None = None,
        address: postgres_answers.Address | None = None,
    ) -> None:
        self.real, self.connect, self.address = real, connect, address or {}
        if real is not None:
            self.address = postgres_answers.address_of(real) if real.status == _OK else {}
            self.transaction_status = real.transaction_status
        self.settings: dict[str, bytes] = {}
        # Housekeeping statements that a real connection would have had, such as SET search_path.
        self.skipped: list[Any] = []
        server = postgres_answers.recall(self.address, postgres_answers.SERVER) or {}
        vars(self).update(
            {name: server[name] for name in server if name == "settings" or hasattr(Offline, name)}
        )

    def take(self, connection: Any) -> None:
        """Take over the PGconn of a newly opened connection, and leave that one closed."""
        self.real, connection.pgconn = connection.pgconn, Offline()
        connection.pgconn.finish()
        self.real.notice_handler, self.real.notify_handler = self.notice_handler, self.notify_handler

    def set_state(self, state: int) -> None:
        """Take on the transaction status that a statement left in the recording."""
        self.transaction_status = state
        self.status = _BAD if state == UNKNOWN else _OK

    def parameter_status(self, name: bytes) -> bytes | None:
        return self.settings.get(name.decode())

    def finish(self) -> None:
        self.set_state(UNKNOWN)
        if self.real is not None:
            self.real.finish()

    def enter_pipeline_mode(self) -> None:
        self.pipeline_status = 1

    def exit_pipeline_mode(self) -> None:
        self.pipeline_status = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"psycopg's use of PGconn.{name}")

    def usual_answer(self, sql: str) -> dict[str, Any]:
        """Return the outcome of a housekeeping query that the tape has no answer to."""
        version = f"PostgreSQL {self.server_version // 10000}.{self.server_version % 10000}"
        answer = version if sql == "select pg_catalog.version()" else _USUAL_ANSWERS.get(sql)
        result = {"status": TUPLES_OK, "tag": b"", "count": 0, "columns": [], "rows": []}
        if answer:
            result |= {"columns": [[b"answer", 25, -1, -1]], "rows": [{"answer": answer}]}
        return {"results": [result], "rowcount": 0, "tag": None}


def stored(result: Any, cursor: Any) -> dict[str, Any]:
    """Describe a PGresult, with its rows as the Python values that this cursor's loaders give."""
    fields = range(result.nfields)
    facts = {
        "status": int(result.status),
        "tag": result.command_status,
        "count": result.command_tuples,
        "columns": [[result.fname(n), result.ftype(n), result.fmod(n), result.fsize(n)] for n in fields],
    }
    transformer = sys.modules["psycopg.adapt"].Transformer(cursor)
    try:
        transformer.set_pgresult(result)
        rows = transformer.load_rows(0, result.ntuples, tuple)
    except Exception as error:
        # The program meets this error only if it fetches.
        return facts | {"rows": [], "unloaded": result.ntuples, "error": error}
    names = [(result.fname(n) or b"").decode(errors="replace") for n in fields]
    return facts | {"rows": statements.labelled(names, rows)}


class Result:
    """Takes a PGresult's place, given what `stored` kept of one."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self.status, self.command_status, self.command_tuples = facts["status"], facts["tag"], facts["count"]
        self.columns, self.rows, self.error = facts["columns"], facts["rows"], facts.get("error")
        self.nfields, self.ntuples = len(self.columns), facts.get("unloaded", len(self.rows))

    def fname(self, column: int) -> Any:
        return self.columns[column][0]

    def ftype(self, column: int) -> Any:
        return self.columns[column][1]

    def fmod(self, column: int) -> Any:
        return self.columns[column][2]

    def fsize(self, column: int) -> Any:
        return self.columns[column][3]


class Loader:
    """Takes the place of a cursor's Transformer, and gives the rows of a `Result`."""

    def set_pgresult(self, result: Any, **_: Any) -> None:
        self.result = result

    def load_rows(self, start: int, end: int, make_row: Any) -> list[Any]:
        if self.result.error:
            raise self.result.error
        return [make_row(statements.unlabelled(row)) for row in self.result.rows[start:end]]

    def load_row(self, at: int, make_row: Any) -> Any:
        return self.load_rows(at, at + 1, make_row)[0]
