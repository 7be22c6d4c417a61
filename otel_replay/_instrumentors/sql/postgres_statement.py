"""One statement of psycopg's, from the moment it is announced to its outcome, real or recorded."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any

from otel_replay._boundary import Call, Original, begin, replaying
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._data import contexts
from otel_replay._instrumentors.sql import postgres_answers, statements
from otel_replay._instrumentors.sql.connections import Transaction
from otel_replay._instrumentors.sql.housekeeping import in_housekeeping
from otel_replay._instrumentors.sql.postgres_stand_ins import ACTIVE, IDLE, INERROR, INTRANS, Offline
from otel_replay._instrumentors.sql.postgres_steps import Answered, Outcome, Step

Waits = Generator[Any, Any, Any]  # one of psycopg's generators, which yields what it waits for

# Rides on a driver's error: the status in which it left the connection decides what the driver does next.
_STATUS = "_otel_replay_state"


@dataclass
class ConnectionState:
    """What we know about one connection."""

    transaction: Transaction = field(default_factory=Transaction)
    database: postgres_answers.Database | None = None
    whereabouts: dict[str, str] = field(default_factory=dict)  # the fields of its steps' contexts
    listening: bool = False  # our `wait` is resuming a generator, and takes any statement that it yields


def state_of(connection: Any) -> ConnectionState:
    """Return the state that is kept on a psycopg connection."""
    attributes = vars(connection)
    state: ConnectionState = attributes.get("_replay_state") or attributes.setdefault(
        "_replay_state", ConnectionState()
    )
    return state


class Statement:
    """A command of the connection's own, such as BEGIN, which has no result. Other sorts subclass it.

    `method(*args, **kwargs)` is the generator of `owner`, a connection or cursor, that would send it.
    """

    # A step needs its result at once, which in a pipeline takes these of the pipeline's generators.
    flushes: tuple[Callable[[Any], Waits], ...] = (methodcaller("_sync_gen"),)

    def __init__(self, owner: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.owner, self.connection = owner, owner.connection
        self.method, self.args, self.kwargs = method, args, kwargs
        self.state = state_of(self.connection)
        self.is_step = True
        self._live = False
        self._reply: Any = None
        self._question = b""  # the key of a housekeeping query whose answer is to be kept

    def call(self) -> Call:
        """Describe the statement's step."""
        return statements.statement(self.text())

    def context(self) -> bytes:
        """Return the context of the statement's step."""
        return contexts.dumps(self.whereabouts())

    def whereabouts(self) -> dict[str, str]:
        """Return the fields that say which database the statement is for."""
        if not self.state.whereabouts:
            pgconn = self.connection.pgconn
            address = pgconn.address if type(pgconn) is Offline else postgres_answers.address_of(pgconn)
            self.state.whereabouts = postgres_answers.context_fields(address)
        return self.state.whereabouts

    def outcome(self) -> Outcome:
        """Describe what the statement, which has run for real, left on its cursor."""
        return {}

    def restore(self, outcome: Outcome) -> Any:
        """Put a recorded outcome on the cursor, and return what psycopg's generator would have."""
        return None

    def text(self) -> str:
        """Return the statement's SQL. One that can't be rendered has none: psycopg will raise for it."""
        query = self.args[0]
        if isinstance(query, bytes):
            return query.decode(errors="replace")
        try:
            return query if isinstance(query, str) else str(sys.modules["psycopg.sql"].as_string(query))
        except (TypeError, sys.modules["psycopg"].Error):
            return ""

    def begin(self, driver: Original) -> Step:
        """Begin the step, or return what stands for one. `driver` would run the statement."""
        call = self.call()
        # Prepared statements are dropped when a connection's own cache says so.
        if not in_housekeeping() and call.name != "DEALLOCATE":
            self.note_answers()
            call.context = self.context()
            return begin(call)
        self.is_step = False
        if not replaying():
            self._question = call.body
            return UNRECORDED
        offline = self._offline()
        if offline.real is None:
            offline.skipped.append(self)
        answer = postgres_answers.recall(offline.address, call.body) or offline.usual_answer(self.text())
        return Answered(answer | {"state": IDLE})

    def note_answers(self) -> None:
        """Put what this database answered to housekeeping queries on the tape."""
        if database := self._database():
            database.note_answers()

    def run(self) -> Waits:
        """Send the statement, and wait for its result."""
        self._live = True
        if self.owner is not self.connection:
            self.owner._pgconn = self.connection.pgconn
        self._reply = yield from self.method(*self.args, **self.kwargs)
        if pipeline := self.connection._pipeline:
            for flush in self.flushes:
                yield from flush(pipeline)
        return self._reply

    def connector(self) -> Callable[[], Any] | None:
        """Return what opens the real connection, if a replay made this one and never opened it."""
        offline = self.connection.pgconn
        return offline.connect if type(offline) is Offline and offline.real is None else None

    def go_live(self, opened: Any) -> Waits:
        """Put the real PGconn back, or that of the new connection `opened`. Return what sets it up."""
        offline = self.connection.pgconn
        if opened is not None:
            offline.take(opened)
        self.connection.pgconn = offline.real
        return self._catch_up(offline)

    def _catch_up(self, offline: Offline) -> Waits:
        connection, pipeline = self.connection, self.connection._pipeline
        for skipped in offline.skipped:
            if skipped.owner is not connection:  # on a new cursor, as its own may be closed by now
                yield from getattr(connection.cursor(), skipped.method.__name__)(
                    *skipped.args, **skipped.kwargs
                )
        if offline.skipped and connection.pgconn.transaction_status != IDLE:
            yield from connection._exec_command(b"COMMIT")
        if pipeline and pipeline.pgconn is offline:
            pipeline.pgconn = offline.real
            offline.real.enter_pipeline_mode()

    def describe(self) -> Outcome:
        """Return the step's result, once the statement has run for real."""
        return self.outcome() | {"state": self._status()}

    def describe_error(self, error: Exception) -> None:
        """Have the error of a real statement carry the connection's status to the tape."""
        vars(error)[_STATUS] = self._status()

    def finish(self, outcome: Outcome) -> Any:
        """Return what psycopg's generator is to return, given the step's result."""
        has_rows = self._question and any(result["rows"] for result in outcome.get("results", ()))
        if has_rows and (database := self._database()):
            database.remember(self._question, outcome)
            database.note_answers()
        self._left_in(outcome["state"])
        return self._reply if self._live else self.restore(outcome)

    def failed(self, error: BaseException) -> None:
        """Leave the connection as the error of the step did."""
        status = vars(error).pop(_STATUS, None)
        if status is None and isinstance(error, asyncio.CancelledError):
            # The driver cancelled the query at the server, which fails any transaction around it.
            idle = self.connection.autocommit and self.connection.pgconn.transaction_status == IDLE
            status = IDLE if idle else INERROR
        if status is not None:
            self._left_in(status)

    def _left_in(self, status: int) -> None:
        if self.is_step:
            self.state.transaction.after_statement(status != IDLE, self._live)
        if not self._live:
            self._offline().set_state(status)

    def _status(self) -> int:
        status = int(self.connection.pgconn.transaction_status)
        if status != ACTIVE:  # which in a pipeline hides whether a transaction is open
            return status
        return IDLE if self.connection.autocommit and not self.connection._num_transactions else INTRANS

    def _offline(self) -> Offline:
        """Return the connection's stand-in PGconn, putting one in place if it has the real one."""
        if type(self.connection.pgconn) is not Offline:
            self.connection.pgconn = Offline(self.connection.pgconn)
        offline: Offline = self.connection.pgconn
        return offline

    def _database(self) -> postgres_answers.Database | None:
        if self.state.database is None and type(self.connection.pgconn) is not Offline:
            self.state.database = postgres_answers.database_of(self.connection.pgconn)
        return self.state.database
