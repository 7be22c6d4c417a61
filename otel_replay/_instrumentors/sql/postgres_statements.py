"""Each sort of statement that psycopg sends: its key, and how its outcome is kept and put back."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from otel_replay._boundary import Call, begin, replaying
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._instrumentors.sql import statements
from otel_replay._instrumentors.sql.postgres_stand_ins import (
    ACTIVE,
    IDLE,
    INERROR,
    INTRANS,
    Loader,
    Offline,
    Result,
    remember_server,
    stored,
)

Waits = Generator[Any, Any, Any]
# Rides on a driver's error: the state in which it left the connection decides what the driver does next.
_STATE = "_otel_replay_state"


class Operation:
    """Runs one of psycopg's generators, giving out its statements and whatever else it has to wait for.

    Used as a context manager around each, it takes the error to raise inside the generator.
    """

    def __init__(self, generator: Waits) -> None:
        self.generator = generator
        self.reply: Any = None
        self.error: BaseException | None = None
        self.asked: Any = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> bool:
        self.error = error
        if error is not None and isinstance(self.asked, Statement):
            self.asked.failed(error)
        return True

    def __iter__(self) -> Iterator[Statement | Waits]:
        self._resume(self.generator.send, None)
        while not isinstance(self.asked, StopIteration):
            if isinstance(self.asked, Statement):
                yield self.asked
                self._resume(
                    self.generator.throw if self.error else self.generator.send, self.error or self.reply
                )
            else:
                yield self._waits()
                if self.error:
                    raise self.error
        self.reply = self.asked.value

    def _resume(self, how: Any, value: Any) -> None:
        try:
            self.asked = how(value)
        except StopIteration as end:
            self.asked = end

    def _waits(self) -> Waits:
        while not isinstance(self.asked, Statement | StopIteration):
            self._resume(self.generator.send, (yield self.asked))


def _text(query: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="replace")
    return query if isinstance(query, str) else str(sys.modules["psycopg.sql"].as_string(query))


def _plain(parameters: Any) -> Any:
    """Json(...) holds a function beside its data, and would be keyed by its type alone."""
    wrappers = sys.modules["psycopg.types.json"].Json, sys.modules["psycopg.types.json"].Jsonb

    def plain(value: Any) -> Any:
        return value.obj if isinstance(value, wrappers) else value

    if isinstance(parameters, Mapping):
        return {name: plain(value) for name, value in parameters.items()}
    return [plain(value) for value in parameters] if isinstance(parameters, list | tuple) else parameters


class Statement:
    """A command of the connection's own, such as COMMIT, which has no result."""

    def __init__(self, owner: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.owner, self.connection = owner, owner.connection
        self.method, self.args, self.kwargs = method, args, kwargs
        self.transaction = vars(self.connection).setdefault("_replay_transaction", statements.Transaction())
        self.live = False
        # It makes no step.
        self.quiet = False
        self.question = b""
        self.reply: Any = None

    def call(self) -> Call:
        return statements.statement(_text(self.args[0]))

    def outcome(self) -> dict[str, Any]:
        return {}

    def restore(self, outcome: dict[str, Any]) -> Any:
        return None

    def flush(self, pipeline: Any) -> Waits:
        yield from pipeline._sync_gen()

    def begin(self) -> Any:
        call = self.call()
        # Prepared statements are dropped when a connection's own cache says so.
        if statements.in_housekeeping() or call.name == "DEALLOCATE":
            self.quiet = True
            return self._housekeeping(call.body)
        if type(self.connection.pgconn) is not Offline and not replaying():
            remember_server(self.connection.pgconn)
        statements.note_answers()
        return begin(call)

    def _housekeeping(self, question: bytes) -> Any:
        if not replaying():
            self.question = question
            return UNRECORDED
        offline = self.offline()
        if offline.real is None:
            offline.skipped.append(self)
        return _Answered(
            (statements.recall(question) or offline.usual_answer(_text(self.args[0]))) | {"state": IDLE}
        )

    def connector(self) -> Any:
        """What opens the real connection, where a statement is to run live on one that was never opened."""
        offline = self.connection.pgconn
        return offline.connect if type(offline) is Offline and offline.real is None else None

    def run(self, opened: Any) -> Waits:
        """Put the real PGconn in place, from the connection `opened` if there is none yet."""
        self.live = True
        offline, skipped = self.connection.pgconn, []
        if type(offline) is Offline:
            if opened is not None:
                offline.take(opened)
            self.connection.pgconn, skipped = offline.real, offline.skipped
        return self._run(offline, skipped)

    def _run(self, offline: Any, skipped: list[Statement]) -> Waits:
        connection, pipeline = self.connection, self.connection._pipeline
        connection._in_statement = True
        try:
            for housekeeping in skipped:
                yield from housekeeping.repeat()
            if skipped and connection.pgconn.transaction_status != IDLE:
                yield from connection._exec_command(b"COMMIT")
            if pipeline and type(offline) is Offline and pipeline.pgconn is offline:
                pipeline.pgconn = offline.real
                offline.real.enter_pipeline_mode()
            self.reply = yield from self.perform()
            if pipeline:
                # A step needs its result now, where a pipeline would fetch it at some later point.
                yield from self.flush(pipeline)
        except Exception as error:
            vars(error)[_STATE] = self._state()
            raise
        finally:
            connection._in_statement = False
        return self.outcome() | {"state": self._state()}

    def perform(self) -> Waits:
        if self.owner is not self.connection:
            self.owner._pgconn = self.connection.pgconn
        return (yield from self.method(*self.args, **self.kwargs))

    def repeat(self) -> Waits:
        """Run a housekeeping statement that was skipped, though its cursor may be closed by now."""
        if self.owner is not self.connection:
            yield from getattr(self.connection.cursor(), self.method.__name__)(*self.args, **self.kwargs)

    def _state(self) -> int:
        state = int(self.connection.pgconn.transaction_status)
        if state != ACTIVE:  # which in a pipeline hides whether a transaction is open
            return state
        return IDLE if self.connection.autocommit and not self.connection._num_transactions else INTRANS

    def offline(self) -> Offline:
        if type(self.connection.pgconn) is not Offline:
            self.connection.pgconn = Offline(self.connection.pgconn)
        found: Offline = self.connection.pgconn
        return found

    def finish(self, outcome: dict[str, Any]) -> Any:
        if self.question and any(result["rows"] for result in outcome.get("results", ())):
            statements.remember(self.question, outcome)
        if not self.quiet:
            self.transaction.after_statement(outcome["state"] != IDLE, self.live)
        if self.live:
            return self.reply
        self.offline().set_state(outcome["state"])
        return self.restore(outcome)

    def failed(self, error: BaseException) -> None:
        state = vars(error).pop(_STATE, None)
        if state is None and type(error).__name__ == "CancelledError":
            # The driver cancelled the query at the server, which fails any transaction around it.
            idle = self.connection.autocommit and self.connection.pgconn.transaction_status == IDLE
            state = IDLE if idle else INERROR
        if state is not None and not self.quiet:
            self.transaction.after_statement(state != IDLE, self.live)
        if state is not None and not self.live:
            self.offline().set_state(state)


class Rollback(Statement):
    def call(self) -> Call:
        return statements.statement("ROLLBACK")

    def flush(self, pipeline: Any) -> Waits:
        yield from ()  # psycopg has done so

    def begin(self) -> Any:
        self.quiet = True
        real = self.transaction.end_quietly() and self.connector() is None
        return UNRECORDED if real else _Answered({"state": IDLE})


class Commit(Rollback):
    def call(self) -> Call:
        return statements.statement("COMMIT")

    def begin(self) -> Any:
        return Statement.begin(self) if self.transaction.commit_is_step() else super().begin()

    def failed(self, error: BaseException) -> None:
        super().failed(error)
        if self.quiet:
            statements.mark_failed_commit()


class Query(Statement):
    """A cursor's `execute`."""

    def call(self) -> Call:
        return statements.statement(_text(self.args[0]), _plain(self.args[1]))

    def flush(self, pipeline: Any) -> Waits:
        yield from pipeline._communicate_gen()
        yield from pipeline._fetch_gen(flush=True)

    def outcome(self) -> dict[str, Any]:
        cursor = self.owner
        results = [stored(result, cursor) for result in cursor._results]
        return {
            "results": results,
            "rowcount": cursor.rowcount,
            "tag": getattr(cursor, "_statusmessage", None),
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
    def call(self) -> Call:
        # The parameters may come from a generator, which can be read only once.
        query, parameters, *rest = self.args
        self.args = (query, parameters := list(parameters), *rest)
        return statements.statement(_text(query), [_plain(each) for each in parameters], many=True)


class Declare(Query):
    """A server-side cursor's `execute`. The cursor's name is in no key: SQLAlchemy makes it from an id()."""

    def restore(self, outcome: dict[str, Any]) -> Any:
        super().restore(outcome)
        self.owner._described, self.owner._iter_rows = True, None


class Fetch(Statement):
    def call(self) -> Call:
        return statements.statement(f"FETCH FORWARD {self.args[0] or 'ALL'}")

    def outcome(self) -> dict[str, Any]:
        return {"results": [stored(self.owner.pgresult, self.owner)]}

    def restore(self, outcome: dict[str, Any]) -> Any:
        cursor, result = self.owner, Result(outcome["results"][0])
        cursor.pgresult, cursor._tx = result, Loader()
        cursor._tx.set_pgresult(result)
        return cursor._tx.load_rows(0, result.ntuples, cursor._make_row_maker())


class Move(Statement):
    def call(self) -> Call:
        return statements.statement("MOVE {1} {0}".format(*self.args))


class Close(Statement):
    def call(self) -> Call:
        return statements.statement("CLOSE")


class _Answered:
    """Stands for the step of a statement that a replay answers without one."""

    def __init__(self, outcome: dict[str, Any]) -> None:
        self.outcome = outcome

    def pull(self, fetch: Any, last: bool) -> Any:
        return self.outcome

    async def apull(self, fetch: Any, last: bool) -> Any:
        return self.outcome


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
