"""How the rows of a sqlite3 query go on the tape and come back, with none read before the program asks.

A statement's step has one part for executing it, and one for each `fetchmany`, each `fetchall` and each
of the first rows that are read singly. A part for every row of a loop would be slow, so the part that
ends those first rows says `"rest": true`. The rows after it gather in a dict that the step was given as
its argument: the engine stores a changed argument when the step ends, even if the run ends first, and
restores it when a replay closes the step. Rows that can't join that dict start a further step.

A part may also hold more rows than were asked for. They are given out as the program comes to them.
"""

from __future__ import annotations

import sqlite3
import sys
from collections import deque
from contextlib import suppress
from typing import Any, NoReturn

from otel_replay import _codec as codec
from otel_replay._boundary import Call, OpenStep, Scope, begin
from otel_replay._codec import SCALARS
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.sql.statements import labelled, raising, unlabelled
from otel_replay._redaction import has_placeholder

Part = dict[str, Any]

_SINGLE_PARTS = 2
_MOST_ROWS, _MOST_BYTES = 10_000, 8 << 20  # gathered for one step
_MOST_STEPS = 250  # for one statement
# The count of changed rows moves as the rows of these are read, so each row needs a part.
_WRITES = ("INSERT", "UPDATE", "DELETE", "REPLACE")

driver_rowcount = vars(sqlite3.Cursor)["rowcount"].__get__


def allow_gathering(call: Call) -> None:
    """Give the call of a query the argument in which its rows may gather."""
    if call.name not in _WRITES:
        call.arguments = {"rest": {}}


def _further(call: Call) -> Call:
    """Describe the step that takes up a statement's rows where an earlier step stopped."""
    further = Call("sql", call.name, "more rows", call.body, context=call.context)
    allow_gathering(further)
    return further


def end_step(step: OpenStep) -> None:
    """End a step that has no parts left. On replay this raises the error that it ended with, if any."""
    with suppress(StopIteration):
        step.pull(raising(StopIteration()))


class LiveRows:
    """Is told what each read of a real cursor gave, and puts that on the tape."""

    def __init__(self, scope: Scope, call: Call, step: OpenStep, names: list[str]) -> None:
        self.scope = scope
        self._call, self._names = call, names
        self._distinct = len(set(names)) == len(names)
        self._step: OpenStep | None = step
        self._steps = 1
        self._singles = 0
        self._rest: Part = {}
        self._gathered: list[Any] = []
        self._room = 0  # how many more rows may gather
        self._more = True

    def add_row(self, cursor: sqlite3.Cursor, row: tuple[Any, ...]) -> None:
        """Keep a row that was read singly."""
        if self._room and SCALARS.issuperset(map(type, row)):
            self._room -= 1
            if self._distinct:
                self._gathered.append(dict(zip(self._names, row)))  # noqa: B905 - this runs for every row
            else:
                self._gathered += labelled(self._names, [row])
        elif step := self._step_for_part():
            self._singles += 1
            part = {"more": True, "rows": labelled(self._names, [row]), "rowcount": driver_rowcount(cursor)}
            arguments = self._call.arguments
            if arguments and self._singles >= _SINGLE_PARTS and SCALARS.issuperset(map(type, row)):
                part["rest"] = True
                self._rest, self._gathered = arguments["rest"], []
                self._rest["rows"] = self._gathered
                self._room = min(_MOST_ROWS, _MOST_BYTES // sum(map(sys.getsizeof, row)))
            step.pull(lambda: part)

    def add_rows(self, cursor: sqlite3.Cursor, rows: list[Any], more: bool) -> None:
        """Keep rows that were read together. Without `more`, the cursor has come to its end."""
        if self._rest and not rows and not more:
            self._rest["more"] = False
        elif step := self._step_for_part():
            part = {"more": more, "rows": labelled(self._names, rows), "rowcount": driver_rowcount(cursor)}
            step.pull(lambda: part)
        if not more:
            if self._step:
                end_step(self._step)
            self.close()

    def add_error(self, cursor: sqlite3.Cursor, error: Exception) -> None:
        """Keep the error of a read. It does not end the step, since the program may read on."""
        if step := self._step_for_part():
            part = {"more": True, "error": error, "rowcount": driver_rowcount(cursor)}
            step.pull(lambda: part)

    def close(self) -> None:
        """Keep nothing further."""
        self._more = False
        self._close_step()

    def _step_for_part(self) -> OpenStep | None:
        """Return the step that takes the next part, which is a new one if rows have gathered."""
        if self._rest:
            self._close_step()
        if self._step is None and self._more and not self.scope.session.ended:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                self._more = False
                self.scope.session.mark_inexact(
                    "a query gave too many rows, and the last are not on the tape"
                )
                return None
            self._call = _further(self._call)
            self._step = begin(self._call, self.scope)
        return self._step

    def _close_step(self) -> None:
        step, self._step, self._room = self._step, None, 0
        if step:
            step.close()
        self._rest.clear()
        self._gathered.clear()


class TapedRows:
    """Gives a statement's rows from the tape. `executed` is the first part of its step."""

    def __init__(self, scope: Scope, call: Call, step: OpenStep, executed: Part) -> None:
        self.scope = scope
        self.lastrowid = executed["lastrowid"]
        self.rowcount = -1
        self.more = True  # the tape has further rows, or an error
        self._call = call
        self._step: OpenStep | None = step
        self._ready: deque[tuple[Any, ...]] = deque()
        self._error: Exception | None = None
        self._rest_is_next = False
        self._has_rest = False  # what is ready was all read by the recording
        self._take_in(step, executed)

    def take(self, limit: int | None) -> list[tuple[Any, ...]]:
        """Return the next rows, up to `limit`, or raise the error that the recording met among them."""
        ready = self._ready
        while limit is None or len(ready) < limit:
            if self._error:
                ready.clear()
                self.raise_error()
            if not self.more:
                rows = list(ready)
                ready.clear()
                return rows
            self._read()
        return [ready.popleft() for _ in range(limit)]

    def take_one(self) -> tuple[Any, ...] | None:
        """Return the next row, or None at the end."""
        return self._ready.popleft() if self._ready else next(iter(self.take(1)), None)

    def raise_error(self) -> None:
        """Raise the recorded error that is next, if there is one."""
        error, self._error = self._error, None
        if error:
            raise error

    def close(self) -> None:
        """Give no further rows."""
        if self._rest_is_next:
            self._read_rest()
        elif self._step:
            self._step.close()
        if self._has_rest and self._ready:
            self.scope.session.mark_inexact("a query was left before the end of its recorded rows")
        self._ready.clear()
        self._step, self.more = None, False

    def _read(self) -> None:
        if self._rest_is_next:
            return self._read_rest()
        if self._step is None:
            self._call = _further(self._call)
            self._step = begin(self._call, self.scope)
        self._has_rest = False
        self._take_in(self._step, self._step.pull(_not_live))

    def _take_in(self, step: OpenStep, part: Part) -> None:
        self._ready.extend(map(unlabelled, part.get("rows", ())))
        self.more, self.rowcount, self._error = part["more"], part["rowcount"], part.get("error")
        self._rest_is_next = part.get("rest", False)
        if not self.more:
            try:
                end_step(step)
            except Exception as error:
                self._error = error

    def _read_rest(self) -> None:
        assert self._step and self._call.arguments
        self._step.close()
        self._step, self._rest_is_next, self._has_rest = None, False, True
        rest = self._call.arguments["rest"]
        self._ready.extend(map(unlabelled, rest.get("rows", ())))
        self.more = rest.get("more", True)
        if has_placeholder(codec.dumps(rest)):
            self.scope.session.mark_inexact("the rows of a query hold a placeholder in place of a secret")


def _not_live() -> NoReturn:
    refuse("a live read of more rows from a query whose first rows came from the tape")
