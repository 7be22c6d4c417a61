"""The program's own functions that a tool is handed, and how a call of one is read from its frame."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from contextlib import suppress
from operator import is_
from types import BuiltinMethodType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from otel_replay._boundary.memory.bytecode import outer
from otel_replay._boundary.memory.holders import ABSENT, Entries, Lost
from otel_replay._boundary.memory.purity import only_computes
from otel_replay._boundary.memory.receivers import is_plain
from otel_replay._codec.classes import is_users

TYPES = frozenset((FunctionType, MethodType, BuiltinMethodType, functools.partial))


class Callback(Entries):
    """Something callable, which holds the objects that it is bound to and the variables that it names.

    `function` is the code that a call runs, if that is the program's own and may leave a trace or
    only `computes` its answer from its arguments and from plain values.
    """

    def __init__(self, value: Any) -> None:
        self.leading: tuple[Any, ...] = ()
        self.keywords: dict[str, Any] = {}
        target = value
        while type(target) is not FunctionType:
            if type(target) is functools.partial:
                self.leading, self.keywords = (*target.args, *self.leading), target.keywords | self.keywords
                target = target.func
            elif type(target) in (MethodType, BuiltinMethodType):
                if type(target.__self__) not in (ModuleType, type(None)):
                    self.leading = target.__self__, *self.leading
                target = getattr(target, "__func__", None)
            elif type(method := inspect.getattr_static(type(target), "__call__", None)) is FunctionType:
                self.leading, target = (target, *self.leading), method
            else:
                break
        own = type(target) is FunctionType and is_users(target)
        self.function: FunctionType | None = target if own else None
        self.repeated = False  # a replay will call it again
        self.acts = own and outer(target.__code__).acts
        super().__init__(value)
        self.computes = (
            own and only_computes(target.__code__, self.before) and all(map(is_plain, self.before.values()))
        )
        if own and not (self.acts or self.computes):
            self.function = None
            self.before = self.read()

    def _cells(self) -> dict[str, Any]:
        function = self.function
        names = function.__code__.co_freevars if function else ()
        return dict(zip(names, function.__closure__ or (), strict=True)) if function else {}

    def _variables(self) -> dict[str, Any]:
        found = {}
        for name, cell in self._cells().items():
            with suppress(ValueError):  # it has not been assigned yet
                found[name] = cell.cell_contents
        return found

    def _defaults(self) -> dict[str, Any]:
        if (function := self.function) is None:
            return self.keywords
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
        return defaults | (function.__kwdefaults__ or {}) | self.keywords

    def read(self) -> dict[Any, Any]:
        found: dict[Any, Any] = dict(enumerate(self.leading)) | self._defaults()
        if function := self.function:
            scope = function.__globals__
            found |= {name: scope[name] for name in outer(function.__code__).named if name in scope}
        return found | self._variables()

    def write(self, changed: dict[Any, Any], removed: list[Any]) -> None:
        """Assign variables. Those that the function's code does not assign were another task's doing."""
        if self.function is None:
            raise Lost
        cells = self._cells()
        for name in outer(self.function.__code__).assigned.intersection(changed):
            if name in cells:
                cells[name].cell_contents = changed[name]
            else:
                self.function.__globals__[name] = changed[name]

    def change(self) -> dict[str, Any] | None:
        assigned = outer(self.function.__code__).assigned if self.function else frozenset()
        now = self.read()
        new = {name: now[name] for name in now if name in assigned and now[name] is not self.part(name)}
        return {"new": new, "removed": []} if new else None

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return self.before.items()

    def arguments(self, frame: FrameType) -> tuple[list[Any], dict[str, Any]] | None:
        """Return what `frame`, which has just started, was called with, or None if it is another's call."""
        code, variables = frame.f_code, frame.f_locals
        if any(variables.get(name, ABSENT) is not value for name, value in self._variables().items()):
            return None
        names, count = code.co_varnames, code.co_argcount
        starred = iter(names[count + code.co_kwonlyargcount :])
        rest = variables[next(starred)] if code.co_flags & inspect.CO_VARARGS else ()
        named = variables[next(starred)] if code.co_flags & inspect.CO_VARKEYWORDS else {}
        args = [*(variables[name] for name in names[:count]), *rest]
        if len(args) < len(self.leading) or not all(map(is_, self.leading, args)):
            return None
        # Names let the redactor see what a value is, and let a default be left out.
        first = len(args) if rest else max(len(self.leading), code.co_posonlyargcount)
        kwargs = {name: variables[name] for name in names[min(first, count) : count + code.co_kwonlyargcount]}
        defaults = self._defaults()
        given = {
            name: item for name, item in (kwargs | named).items() if defaults.get(name, ABSENT) is not item
        }
        return args[len(self.leading) : first], given
