"""Turns the statements inside one of psycopg's operations into steps.

psycopg writes each operation once, as a generator that a sync or async `wait` drives. Each generator that
talks to the server is wrapped to yield a `Statement` instead. Our `wait` makes a step of that, and sends
its reply or throws its error back in. Whatever else the operation waits for goes to psycopg's `wait`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Original, afail_open, current, fail_open, untracked
from otel_replay._instrumentors.sql.housekeeping import in_housekeeping
from otel_replay._instrumentors.sql.postgres_stand_ins import Offline
from otel_replay._instrumentors.sql.postgres_statement import Statement, Waits, state_of
from otel_replay._instrumentors.sql.postgres_statements import Rollback
from otel_replay._instrumentors.sql.postgres_steps import Outcome


def _is_ours(connection: Any) -> bool:
    return current() is not None or in_housekeeping() or type(connection.pgconn) is Offline


def announce(sort: type[Statement], wrapped: Original, owner: Any, args: Any, kwargs: Any) -> Any:
    """Return a generator that yields a statement of that sort, in place of the one that would send it."""
    connection = owner.connection
    # psycopg raises its own errors for these, before it sends anything.
    misuse = (
        owner.closed
        or connection.closed
        or (issubclass(sort, Rollback) and (connection._num_transactions or connection._tpc))
    )
    if misuse or not _is_ours(connection):
        return wrapped(*args, **kwargs)
    return _announced(sort(owner, wrapped.function, args, kwargs))


def _announced(statement: Statement) -> Waits:
    if statement.state.listening:
        return (yield statement)
    return (yield from statement.method(*statement.args, **statement.kwargs))


def _until_statement(operation: Waits, awaited: Any) -> Waits:
    """Relay an operation's waits. Return its next statement, or the StopIteration that holds its result."""
    try:
        while not isinstance(awaited, Statement):
            awaited = operation.send((yield awaited))
    except StopIteration as end:
        return end
    return awaited


def _driver(wrapped: Original, args: Any, kwargs: Any) -> Callable[[Waits], Any]:
    """Return psycopg's own `wait`, with all its arguments but the generator."""
    return lambda waits: wrapped.function(waits, *args, **kwargs)


def wait(wrapped: Original, connection: Any, args: Any, kwargs: Any) -> Any:
    """Drive an operation to its end, and return its result."""
    if not args or not _is_ours(connection):
        return wrapped(*args, **kwargs)
    state, operation = state_of(connection), args[0]
    drive = _driver(wrapped, args[1:], kwargs)
    resume, reply = operation.send, None
    # Once the operation has started there is no falling back on `wrapped`, so each step fails open alone.
    try:
        while True:
            state.listening = True
            asked = resume(reply)
            if not isinstance(asked, Statement):
                with untracked():
                    asked = drive(_until_statement(operation, asked))
                if isinstance(asked, StopIteration):
                    return asked.value
            state.listening = False
            try:
                reply = fail_open(_step, drive, asked, (asked.run(),), {})
                resume = operation.send
            except BaseException as error:
                resume, reply = operation.throw, error
    except StopIteration as end:
        return end.value
    except Exception as error:
        wrapped.raises(error)
        raise
    finally:
        state.listening, reply = False, None


def _step(drive: Original, statement: Statement, args: Any, _kwargs: Any) -> Any:
    """Make a statement's step. `drive(*args)` runs it for real."""

    def fetch() -> Outcome:
        try:
            if type(statement.connection.pgconn) is Offline:
                try:
                    connect = statement.connector()
                    drive.function(statement.go_live(connect() if connect else None))
                except Exception as error:
                    drive.raises(error)
                    raise
            drive(*args)
        except Exception as error:
            statement.describe_error(error)
            raise
        return statement.describe()

    try:
        outcome = statement.begin(drive).pull(fetch, last=True)
    except BaseException as error:
        statement.failed(error)
        raise
    return statement.finish(outcome)


async def async_wait(wrapped: Original, connection: Any, args: Any, kwargs: Any) -> Any:
    """Do as `wait` does, on an async connection."""
    if not args or not _is_ours(connection):
        return await wrapped(*args, **kwargs)
    state, operation = state_of(connection), args[0]
    drive = _driver(wrapped, args[1:], kwargs)
    resume, reply = operation.send, None
    try:
        while True:
            state.listening = True
            asked = resume(reply)
            if not isinstance(asked, Statement):
                with untracked():
                    asked = await drive(_until_statement(operation, asked))
                if isinstance(asked, StopIteration):
                    return asked.value
            state.listening = False
            try:
                reply = await afail_open(_async_step, drive, asked, (asked.run(),), {})
                resume = operation.send
            except BaseException as error:
                resume, reply = operation.throw, error
    except StopIteration as end:
        return end.value
    except Exception as error:
        wrapped.raises(error)
        raise
    finally:
        state.listening, reply = False, None


async def _async_step(drive: Original, statement: Statement, args: Any, _kwargs: Any) -> Any:
    """Do as `_step` does, on an async connection."""

    async def fetch() -> Outcome:
        try:
            if type(statement.connection.pgconn) is Offline:
                try:
                    connect = statement.connector()
                    await drive.function(statement.go_live(await connect() if connect else None))
                except Exception as error:
                    drive.raises(error)
                    raise
            await drive(*args)
        except Exception as error:
            statement.describe_error(error)
            raise
        return statement.describe()

    try:
        outcome = await statement.begin(drive).apull(fetch, last=True)
    except BaseException as error:
        statement.failed(error)
        raise
    return statement.finish(outcome)
