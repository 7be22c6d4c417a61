"""Gets between a framework's holder of state and the attributes that it keeps the state in."""

from __future__ import annotations

import copy
import sys
from collections import defaultdict
from typing import Any

from otel_replay._boundary import Patcher, current, failsafe, require
from otel_replay._instrumentors.warm.holders import Holders
from otel_replay._instrumentors.warm.rows import Table, View
from otel_replay._instrumentors.warm.runs import ABSENT

_WHOLESALE = ("__init__", "dump")  # methods that hand a table on, and so need the dict itself


class _Attribute(Holders):
    """The descriptor of a table. Its value stays in the instance's own dictionary or slot."""

    def __init__(self, cls: type, table: Table) -> None:
        super().__init__(cls, table, "conversations")
        self._name, self._module = table.attribute, cls.__module__
        self._slot = vars(cls).get(table.attribute)

    def __get__(self, holder: Any, owner: type | None = None) -> Any:
        value = ABSENT if holder is None else self._value(holder)
        if value is ABSENT:
            raise AttributeError(self._name)
        with failsafe(f"what a {self._title} held"):
            if (scope := current()) is None:
                return value
            reader = sys._getframe(1)
            if not self._table.depth:
                use = self.use(holder, scope, True)
                if use and use.rows:
                    use.rows.read(scope, use.state, (self._name,))
                return use.state.get(self._name, value) if use else value
            is_own = reader.f_globals.get("__name__") == self._module
            is_own = is_own and reader.f_code.co_name not in _WHOLESALE
            if use := self.use(holder, scope, is_own):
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
            use = self.use(holder, scope, False) if scope and self._value(holder) is not ABSENT else None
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

    def _anchor(self, holder: Any) -> Any:
        """A checkpointer's shallow copies share its dicts, and so count as one holder."""
        return self._value(holder) if self._table.depth else holder

    def _state(self, holder: Any) -> Any:
        value = self._value(holder)
        if self._table.depth:
            return value if isinstance(value, dict) else None
        return None if value is ABSENT else vars(holder)

    def _copy(self, state: Any) -> Any:
        depth = self._table.depth
        return _copied(state, depth) if depth else {self._name: copy.copy(state[self._name])}

    def _empty(self, state: Any) -> None:
        (state if self._table.depth else state[self._name]).clear()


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
