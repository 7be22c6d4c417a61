"""The rows of an `executemany` that come from an iterator, which may be read only once and runs user code."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import OpenStep, Scope, begin, enter, fault, leave
from otel_replay._codec import SCALARS
from otel_replay._instrumentors.sql import statements

_BATCH = 1024


def is_lazy(rows: object) -> bool:
    """Tell whether looking at `rows` could run the program's code, or use them up."""
    return type(rows) is not list and type(rows) is not tuple


class LazyParameters:
    """Builds a statement's key from its rows as they pass.

    A recording hands `passing()` to the driver, and begins the step once the driver has returned. If the
    statement failed, a note says how often the driver had asked for a row. A replay asks as often, and
    then begins the step. Either way, the steps that the iterator makes come before the statement's own.

    `context` is that of the statement's call. `convert` gives the form of a row that goes in the key.
    """

    def __init__(
        self,
        scope: Scope,
        sql: str,
        context: bytes,
        rows: Iterator[Any],
        convert: Callable[[Any], Any] | None = None,
    ) -> None:
        self._scope, self._sql, self._rows, self._convert = scope, sql, rows, convert
        self.call = statements.statement(sql, context=context)  # the rows join its key when the step begins
        self._note = scope.name("executemany")
        self._asked = 0
        self._keys: list[bytes] = []  # of the rows so far, in batches
        self._batch: list[Any] = []
        self._copies: list[Any] = []  # on replay, in case the step runs for real
        self._error: Exception | None = None  # on replay, what the iterator raised

    def passing(self) -> Iterator[Any]:
        """Give the driver each row when it asks. The iterator runs as part of the program's task."""
        while True:
            self._asked += 1
            token = enter(self._scope)
            try:
                row = next(self._rows)
            except StopIteration:
                return
            finally:
                leave(token)
            try:
                self._add(row)
            except Exception as error:
                fault(error, "a statement's parameters", self._scope.session)
            yield row

    def begin_recorded(self, failed: bool) -> OpenStep:
        """Begin the step of a statement that the driver has already run."""
        if failed:
            self._scope.session.note(self._note, codec.dumps(self._asked))
        return self._begin()

    def begin_replayed(self) -> OpenStep:
        """Read as many rows as the driver did, and begin the step."""
        session = self._scope.session
        if noted := session.recall(self._note):
            session.note(self._note, noted)  # for the tape of a fork
        try:
            for row in islice(self._rows, codec.loads(noted) if noted else None):
                self._add(row)
                self._copies.append(_copy_of_row(row))
        except Exception as error:
            if not noted and not self._scope.live:
                raise
            self._error = error
        return self._begin()

    def again(self) -> Iterator[Any]:
        """Give the rows once more, for a step of a replay that runs for real."""
        yield from self._copies
        self.raise_own_error()
        yield from self._rows

    def raise_own_error(self) -> None:
        """On replay, raise what the iterator raised, if anything. The tape has only a copy of it."""
        error, self._error = self._error, None
        if error is not None:
            context = error.__context__
            try:
                raise error
            finally:
                error.__context__ = context

    def _add(self, row: Any) -> None:
        """Take a row into the key before the program can change it."""
        if self._convert:
            row = self._convert(row)
        self._batch.append(statements.named(self._sql, row))
        kind = type(row)
        can_wait = kind in (tuple, list, dict) and SCALARS.issuperset(
            map(type, row.values() if kind is dict else row)
        )
        if not can_wait or len(self._batch) >= _BATCH:
            self._write_batch()

    def _write_batch(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            self._keys.append(codec.key(batch)[1:-1])

    def _begin(self) -> OpenStep:
        """Begin a step whose key is just what it would be had the rows come in a list."""
        self._write_batch()
        if self._keys:
            self.call.body = b'%b,"parameters":[%b]}' % (self.call.body[:-1], b",".join(self._keys))
        return begin(self.call, self._scope)


def _copy_of_row(row: Any) -> Any:
    if isinstance(row, Mapping):
        return {name: _copy_of_value(value) for name, value in row.items()}
    return list(map(_copy_of_value, row)) if isinstance(row, list | tuple) else _copy_of_value(row)


def _copy_of_value(value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    try:
        return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)
    except TypeError:  # it can't be copied, as a sqlite3.Row can't
        return value
