"""Gets between an object that keeps state in memory and the attributes that it keeps it in.

A replay works on a copy of what was there before it, so it leaves nothing behind and loses nothing.
"""

from __future__ import annotations

import copy
import sys
import threading
import weakref
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from otel_replay._boundary import Patcher, Scope, Session, current, failsafe, require
from otel_replay._instrumentors.warm.rows import KIND, RecordedRows, ReplayedRows, Rows, Table, View
from otel_replay._instrumentors.warm.runs import ABSENT, RunState, record_of, replay_of_process
from otel_replay.tape import Input

_MOST_USES = 5000  # of a table by a task, in one run
_WHOLESALE = ("__init__", "dump")  # methods that hand a table on, and so need the dict itself

_makers: dict[int, weakref.ref[Session]] = {}  # by the id of a table's anchor: the run that made its holder


@dataclass(slots=True)
class _Use:
    """A table in one run. `state` is the dict that the run works on, and `rows` is None if it is its own."""

    anchor: Any  # the object whose id names the table
    state: dict[Any, Any]
    rows: Rows | None
    number: int = 0
    tasks: set[str] = field(default_factory=set)


class _Uses(RunState):
    """The tables that a run has used. Those of one kind are numbered, since they have no name."""

    def __init__(self) -> None:
        self.by_anchor: dict[int, _Use] = {}
        self.by_task: Counter[tuple[str, str]] = Counter()
        self.numbers: dict[str, set[int]] = {}
        self.captioned: set[str] = set()
        self.lock = threading.RLock()


class _Attribute:
    """The descriptor of a table. Its value stays in the instance's own dictionary or slot."""

    def __init__(self, cls: type, table: Table) -> None:
        self._table, self._name = table, table.attribute
        self._slot = vars(cls).get(table.attribute)
        self._title, self._module = cls.__name__, cls.__module__
        self._kind = f"{cls.__module__.partition('.')[0]}.{cls.__name__}.{table.attribute}"

    def __get__(self, holder: Any, owner: type | None = None) -> Any:
        value = ABSENT if holder is None else self._value(holder)
        if value is ABSENT:
            raise AttributeError(self._name)
        with failsafe(f"what a {self._title} held"):
            if (scope := current()) is None:
                return value
            reader = sys._getframe(1)
            if not self._table.depth:
                use = self._use(holder, scope, True)
                if use and use.rows:
                    use.rows.read(scope, use.state, (self._name,))
                return use.state.get(self._name, value) if use else value
            is_own = reader.f_globals.get("__name__") == self._module
            is_own = is_own and reader.f_code.co_name not in _WHOLESALE
            if use := self._use(holder, scope, is_own):
                return View(use.rows, scope, use.state) if is_own and use.rows else use.state
        return value

    def __set__(self, holder: Any, value: Any) -> None:
        if self.assign(holder, value):
            return
        if self._slot:
            self._slot.__set__(holder, value)
        else:
            vars(holder)[self._name] = value

    def __delete__(self, holder: Any) -> None:
        if self._slot:
            self._slot.__delete__(holder)
        elif vars(holder).pop(self._name, ABSENT) is ABSENT:
            raise AttributeError(self._name)

    def _value(self, holder: Any) -> Any:
        try:
            return self._slot.__get__(holder) if self._slot else vars(holder).get(self._name, ABSENT)
        except AttributeError:
            return ABSENT

    def assign(self, holder: Any, value: Any) -> bool:
        """Follow an assignment. Return True if it went to a replay's copy, and so is not to be made."""
        with failsafe(f"what a {self._title} held"):
            scope = current()
            use = self._use(holder, scope, False) if scope and self._value(holder) is not ABSENT else None
            if scope is None or use is None or use.rows is None:
                return False
            if not self._table.depth:
                use.rows.wrote(scope, {self._name: value}, (self._name,))
            if use.state is self._state(holder):
                return False
            if self._table.depth:
                use.state = value
            else:
                use.state[self._name] = value
            return True
        return False

    def claim(self, holder: Any, session: Session) -> None:
        """Note that `session` has made the holder."""
        if self._value(holder) is not ABSENT:
            key = id(self._anchor(holder))
            _makers[key] = weakref.ref(session)
            weakref.finalize(holder, _makers.pop, key, None).atexit = False

    def _anchor(self, holder: Any) -> Any:
        """A checkpointer's shallow copies share its dicts, and so count as one holder."""
        return self._value(holder) if self._table.depth else holder

    def _state(self, holder: Any) -> Any:
        return self._value(holder) if self._table.depth else vars(holder)

    def _use(self, holder: Any, scope: Scope, reads: bool) -> _Use | None:
        """Return the run's use of this table, or None if the run leaves it alone."""
        session = scope.session
        if not session.has_inputs("conversations") or not isinstance(self._state(holder), dict):
            return None
        uses, anchor = session.collector(_Uses), self._anchor(holder)
        with uses.lock:
            use = uses.by_anchor.get(id(anchor))
            has_room = len(uses.by_task) + len(uses.by_anchor) < _MOST_USES
            if use is None and has_room:
                use = uses.by_anchor[id(anchor)] = self._begin(holder, session, uses)
            if use and has_room and reads and not scope.root and scope.task not in use.tasks:
                use.tasks.add(scope.task)
                self._number(use, scope, uses)
        return use

    def _begin(self, holder: Any, session: Session, uses: _Uses) -> _Use:
        anchor, state, table = self._anchor(holder), self._state(holder), self._table
        maker = _makers[id(anchor)]() if id(anchor) in _makers else None
        is_own = maker is not None and maker.collectors is session.collectors
        if not session.replaying:
            rows = None if is_own else RecordedRows(table, holder, self._title, uses.captioned)
            return _Use(anchor, state, rows)
        if not (is_own or (maker and maker.replaying and replay_of_process())):
            state = _copied(state, table.depth) if table.depth else {self._name: copy.copy(state[self._name])}
        return _Use(anchor, state, ReplayedRows(table, holder, self._title))

    def _number(self, use: _Use, scope: Scope, uses: _Uses) -> None:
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

    def _label(self, use: _Use, scope: Scope) -> None:
        """Name a table's rows. One that the recorded run made starts empty, though it is older here."""
        session, label = scope.session, f"{self._kind}#{use.number}"
        if use.rows:
            use.rows.label = label
        if use.rows is None or session.inputs(KIND, label):
            session.keep_input(scope, Input(KIND, label, b"{}"))
            if use.rows and use.state is not self._state(use.rows.holder):
                (use.state if self._table.depth else use.state[self._name]).clear()


def _copied(rows: Any, depth: int) -> Any:
    """Copy nested dicts, and the rows in them that a holder changes in place."""
    if not depth:
        return copy.copy(rows) if isinstance(rows, dict | list) else rows
    fresh = _blank(rows)
    fresh.update({key: _copied(row, depth - 1) for key, row in list(rows.items())})
    return fresh


def _blank(rows: dict[Any, Any]) -> dict[Any, Any]:
    """A subclass may keep its content in a file, so only its way of making missing rows is copied."""
    return defaultdict(rows.default_factory) if isinstance(rows, defaultdict) else {}


def follow(patch: Patcher, cls: type, *tables: Table) -> None:
    """Make inputs of what a run finds in these tables of any instance of `cls`."""
    require(cls, *(table.attribute for table in tables))
    attributes = {table.attribute: _Attribute(cls, table) for table in tables}

    def create(wrapped: Any, holder: Any, args: Any, kwargs: Any) -> Any:
        wrapped(*args, **kwargs)
        if scope := current():
            for attribute in attributes.values():
                attribute.claim(holder, scope.session)

    def assign(wrapped: Any, holder: Any, args: Any, kwargs: Any) -> Any:
        if args[0] not in attributes or not attributes[args[0]].assign(holder, args[1]):
            wrapped(*args, **kwargs)

    for name, attribute in attributes.items():
        patch.set(cls, name, attribute)
    patch.wrap(cls, "__init__", create, outside_runs=False)
    if hasattr(cls, "__pydantic_fields__"):  # pydantic writes to the instance's dictionary itself
        patch.wrap(cls, "__setattr__", assign, outside_runs=False)
