"""Tells apart the objects that keep state in memory, in a way that a replay can follow.

A replay works on a copy of what was there before it, so it leaves nothing behind and loses nothing.
"""

from __future__ import annotations

import copy
import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from otel_replay._boundary import Scope, Session
from otel_replay._instrumentors.warm.rows import KIND, RecordedRows, ReplayedRows, Rows, Table
from otel_replay._instrumentors.warm.runs import record_of, whole_replay
from otel_replay.tape import Input

_MOST_USES = 5000  # of a table by a task, in one run

_makers: dict[int, weakref.ref[Session]] = {}  # by the id of a table's anchor: the run that made its holder


@dataclass(slots=True)
class Use:
    """A table in one run. `state` is the dict that the run works on, and `rows` is None if it is its own."""

    anchor: Any  # the object whose id names the table
    state: Any
    rows: Rows | None
    number: int = 0
    tasks: set[str] = field(default_factory=set)


class _Uses:
    """The tables that a run has used. Those of one kind are numbered, since they have no name."""

    def __init__(self) -> None:
        self.by_anchor: dict[int, Use] = {}
        self.by_task: Counter[tuple[str, str]] = Counter()
        self.numbers: dict[str, set[int]] = {}
        self.captioned: set[str] = set()
        self.lock = threading.RLock()


class Holders:
    """One table of all the instances of a class. `instrumentor` is the name that switches it off."""

    def __init__(self, cls: type, table: Table, instrumentor: str) -> None:
        self._table, self._title, self._instrumentor = table, cls.__name__, instrumentor
        self._kind = f"{cls.__module__.partition('.')[0]}.{cls.__name__}.{table.attribute}"

    def _anchor(self, holder: Any) -> Any:
        """Return the object whose id names the table."""
        return holder

    def _state(self, holder: Any) -> Any:
        """Return the real mapping of rows, or None if the holder has none."""
        return holder

    def _copy(self, state: Any) -> Any:
        """Return a replay's own copy of a state."""
        return copy.copy(state)

    def _empty(self, state: Any) -> None:
        state.clear()

    def claim(self, holder: Any, session: Session) -> None:
        """Note that `session` has made the holder."""
        if self._state(holder) is not None:
            key = id(self._anchor(holder))
            _makers[key] = weakref.ref(session)
            weakref.finalize(holder, _makers.pop, key, None).atexit = False

    def use(self, holder: Any, scope: Scope, reads: bool) -> Use | None:
        """Return the run's use of this table, or None if the run leaves it alone."""
        session = scope.session
        if not session.has_inputs(self._instrumentor) or self._state(holder) is None:
            return None
        uses, anchor = session.state(_Uses), self._anchor(holder)
        with uses.lock:
            use = uses.by_anchor.get(id(anchor))
            has_room = len(uses.by_task) + len(uses.by_anchor) < _MOST_USES
            if use is None and has_room:
                use = uses.by_anchor[id(anchor)] = self._begin(holder, session, uses)
            if use and has_room and reads and not scope.root and scope.task not in use.tasks:
                use.tasks.add(scope.task)
                self._number(use, scope, uses)
        return use

    def _begin(self, holder: Any, session: Session, uses: _Uses) -> Use:
        anchor, state, table = self._anchor(holder), self._state(holder), self._table
        maker = _makers[id(anchor)]() if id(anchor) in _makers else None
        is_own = maker is not None and maker.states is session.states
        if not session.replaying:
            rows = None if is_own else RecordedRows(table, holder, self._title, uses.captioned)
            return Use(anchor, state, rows)
        if not (is_own or (maker and maker.replaying and whole_replay(maker) is whole_replay(session))):
            state = self._copy(state)
        return Use(anchor, state, ReplayedRows(table, holder, self._title))

    def _number(self, use: Use, scope: Scope, uses: _Uses) -> None:
        """Number a table as a task first reads it. The tape tells of any but the first of its kind."""
        session, taken = scope.session, uses.numbers.setdefault(self._kind, set())
        uses.by_task[self._kind, scope.task] += 1
        name = f"{self._kind} {scope.task} {uses.by_task[self._kind, scope.task]}"
        is_first_use = not use.number
        if is_first_use and session.replaying:
            told = [record_of(scope, found.content, number=int) for found in session.inputs(KIND, name)]
            number = told[0].get("number", 1) if told else 1
            use.number = -1 if number in taken else number
        elif is_first_use:
            use.number = len(taken) + 1
        taken.add(use.number)
        if use.number > 1:
            session.keep_input(scope, Input(KIND, name, b'{"number":%d}' % use.number))
        if is_first_use:
            self._label(use, scope)

    def _label(self, use: Use, scope: Scope) -> None:
        """Name a table's rows. One that the recorded run made starts empty, though it is older here."""
        session, label = scope.session, f"{self._kind}#{use.number}"
        if use.rows:
            use.rows.label = label
        if use.rows is None or session.inputs(KIND, label):
            session.keep_input(scope, Input(KIND, label, b"{}"))
            if use.rows and use.state is not self._state(use.rows.holder):
                self._empty(use.state)
