"""Adds to a tool's call whom it is called on, and a snapshot of what it can change."""

from __future__ import annotations

import functools
import re
from contextvars import ContextVar
from dataclasses import dataclass, fields
from operator import attrgetter
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary.calls import begin
from otel_replay._boundary.descriptions import Call
from otel_replay._boundary.faults import failsafe, fault
from otel_replay._boundary.memory import receivers, twins
from otel_replay._boundary.memory.bytecode import attributes_used, functions_in, outer
from otel_replay._boundary.memory.echoes import echoing
from otel_replay._boundary.memory.objects import is_callback_name, shape_of
from otel_replay._boundary.memory.snapshot import Root, Snapshot
from otel_replay._boundary.scope import untracked
from otel_replay._boundary.session import OpenStep, Scope
from otel_replay._codec import SCALARS
from otel_replay._codec.classes import is_users
from otel_replay._data import contexts

# A tool's closure may say whom it serves. What the tool does to it is left alone, as its globals are.
_Variables = tuple[tuple[str, Any], ...]
_NOT_DESCRIBED = frozenset((bool, float, bytes, type(None)))
_DESCRIBED = frozenset((tuple, re.Pattern, SimpleNamespace, ContextVar))
_FIELDS = attrgetter(*(each.name for each in fields(Call)))


@dataclass(slots=True)
class ReachingCall(Call):
    """The call of a tool that can reach more than plain data."""

    snapshot: Snapshot | None = None
    marks: frozenset[int] = frozenset()  # all of them, of which the context has those that tell twins apart


def roots_of(call: Call) -> dict[str, Root]:
    """Return the objects that a tool was given, by name: its arguments, its `self` and the like."""
    given = (call.arguments or {}).items() if call.kind == "tool" else ()
    found = {name: Root(value, True) for name, value in given if type(value) not in SCALARS}
    return found | call.snapshot.roots if type(call) is ReachingCall and call.snapshot else found


def begin_tool(
    call: Call, scope: Scope, function: object, receiver: object = None, shared: dict[str, Any] | None = None
) -> OpenStep:
    """Start the step of a tool, which `tool_call` has described.

    `function` is the user's code, which may be bound to objects of its own. `receiver` is the `self`
    that it is called with, if any. `shared` is what a framework lends to it, by name.
    """
    if scope.session.format < 2:
        return begin(call, scope)
    snapshot = None
    try:
        if receiver is not None or shared or codec.has_omissions(call.body) or not _is_simple(call, function):
            with untracked():
                call, snapshot = _Reach(call, scope).of(function, receiver, shared or {})
    except Exception as error:
        fault(error, "what a tool is called on", scope.session)
    step = begin(call, scope)
    if snapshot or scope.session.replaying:
        with failsafe("a tool's callbacks and queues", scope.session):
            return echoing(step, call.name, snapshot, scope)
    return step


def _is_simple(call: Call, function: object) -> bool:
    """Tell whether a call reaches nothing but plain data. If so, give it the context of its closure."""
    if type(function) is not FunctionType or _context_variables(function):
        return False
    for name, value in (call.arguments or {}).items():
        if type(value) not in SCALARS and _may_handle(name, value):
            return False
    if function.__closure__ and (variables := _variables(function)):
        if any(type(value) not in (str, int) for _, value in variables):
            return False
        if (context := _simple_context(call.name, variables) if is_users(function) else b"") is None:
            return False
        call.context = context
    return True


def _may_handle(name: str, value: object) -> bool:
    """Tell whether an argument that is data may yet have methods that are callbacks."""
    return is_callback_name(name) or bool((shape := shape_of(type(value))) and shape.handlers)


def _context_variables(function: FunctionType) -> dict[str, Any]:
    """Return the value of each global context variable that the function names."""
    scope = function.__globals__
    named = outer(function.__code__).named
    return {name: scope[name].get(None) for name in named if type(scope.get(name)) is ContextVar}


class _Reach:
    """Collects the context and the roots of one call."""

    def __init__(self, call: Call, scope: Scope) -> None:
        self._call, self._session = call, scope.session
        self._context: dict[str, Any] = {}
        self._aside: dict[str, Any] = {}
        self._roots: dict[str, Root] = {}
        self._marks: dict[str, twins.Mark] = {}
        self._sights = scope.session.state(receivers.FirstSights)

    def of(self, function: Any, receiver: object, shared: dict[str, Any]) -> tuple[Call, Snapshot | None]:
        """Return the call with its context, and the snapshot if there is anything to follow."""
        call, arguments = self._call, self._call.arguments or {}
        function, receiver, bound = _unbound(function, receiver)
        if receiver is not None:
            self._add("self", receiver, attributes_used(function, None, type(receiver)), handed=False)
        for name, value in bound.items():
            self._add(name, value, None, handed=True)
        for name, value in shared.items():
            self._add(name, value, None, handed=False)
        omits = codec.has_omissions(call.body)
        for name, value in arguments.items():
            if type(value) in SCALARS or name in shared or name.rpartition(".")[0] in shared:
                continue
            if omits and codec.has_omissions(codec.key(value)):
                # What the methods of a service do is no business of ours.
                cls = type(value) if (shape := shape_of(type(value))) and shape.data else object
                self._add(name, value, attributes_used(function, name, cls), handed=True)
            elif _may_handle(name, value):
                self._roots[name] = Root(value, True, attributes_used(function, name, type(value)))
        if type(function) is FunctionType:
            self._add_variables(function)
        call.context = contexts.dumps(self._context)
        if telling := self._session.state(twins.Twins).telling(call.name, call.context, self._marks):
            self._aside |= contexts.marked(telling)
        if self._aside:
            call.context = contexts.dumps(self._context | self._aside)
        reaching = ReachingCall(*_FIELDS(call))
        if self._session.replaying:
            reaching.marks = frozenset(mark.checksum for mark in self._marks.values())
        if self._roots:
            keys = [each for each in arguments.values() if type(each) in (str, int)]
            if (snapshot := Snapshot(self._roots, keys)).holders:
                reaching.snapshot = snapshot
        return reaching, reaching.snapshot

    def _add_variables(self, function: FunctionType) -> None:
        """Add what the function has from its closure and from context variables."""
        variables = _context_variables(function)
        if function.__closure__ and is_users(function):
            closure = _variables(function)
            self._describe(f"the closure of {self._call.name}", function, _closure(closure))
            held = {name: value for name, value in closure if receivers.is_plain(value)}
            self._marks |= self._sights.keep(
                "closure", function, lambda: twins.marks_of("closure", held, None)
            )
            variables |= {name: value.get(None) for name, value in closure if type(value) is ContextVar}
        if variables:
            self._marks |= twins.marks_of("context", variables, None)

    def _add(self, label: str, value: Any, used: frozenset[str] | None, handed: bool) -> None:
        found = receivers.Description(self._sights.state)
        if type(value) in SCALARS:
            found.add_value(label, label, value, 0, given=True, setting=True)
        else:
            found.add(label, value, used)
            if label == "self" and not issubclass(type(value), type):
                found.settings["the class of self"] = type(value).__name__
            if handed or is_users(type(value)) or type(value) in (dict, SimpleNamespace):
                self._roots[label] = Root(value, handed, used)
        self._describe(label, value, found)
        aspect = f"{label} in {self._call.name}"
        self._marks |= self._sights.keep(aspect, value, lambda: twins.marks_of(label, value, used))

    def _describe(self, label: str, value: object, found: receivers.Description) -> None:
        found.traits = self._sights.keep(label, value, lambda: found.traits)
        self._context |= receivers.fields(label, found)
        self._aside |= receivers.content_fields(found)


def _variables(function: FunctionType) -> _Variables:
    """Return the variables with which a factory made the tool, but for those that it assigns itself."""
    code, found = function.__code__, []
    assigned = outer(code).assigned
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
        if name not in assigned and _says_whom(value):
            found.append((name, value[:1000] if type(value) is str else value))
    return tuple(found)


def _says_whom(value: object) -> bool:
    """Tell whether a variable of a closure is described. A list, a function or a library's client is not."""
    cls = type(value)
    if receivers.is_plain(value):
        return cls not in _NOT_DESCRIBED
    return cls in _DESCRIBED or (not callable(value) and is_users(cls))


def _closure(variables: _Variables) -> receivers.Description:
    found = receivers.Description()
    for name, value in variables:
        found.add_value(name, name, value, 0, given=True)
    return found


@functools.lru_cache(maxsize=256)
def _simple_context(tool: str, variables: _Variables) -> bytes | None:
    """Return the context of a closure of text and numbers, or None if that would leave one of them out."""
    found = _closure(variables)
    if any(name not in found.ids and name not in found.traits for name, _ in variables):
        return None
    return contexts.dumps(receivers.fields(f"the closure of {tool}", found))


def _unbound(function: Any, receiver: object) -> tuple[Any, object, dict[str, Any]]:
    """Return the function beneath methods and partials, its `self`, and a partial's leading arguments."""
    leading: tuple[Any, ...] = ()
    while type(function) is functools.partial:
        function, leading = function.func, (*function.args, *leading)
    if type(function) is MethodType:
        function, receiver = function.__func__, function.__self__
    elif function is not None and type(function) is not FunctionType and shape_of(type(function)):
        function, receiver = type(function).__call__, function
    function = next(iter(functions_in(function)), function)
    names: tuple[str, ...] = ()
    if type(function) is FunctionType:
        names = function.__code__.co_varnames[receiver is not None : function.__code__.co_argcount]
    bound = {names[at] if at < len(names) else f"argument {at}": each for at, each in enumerate(leading)}
    return function, bound.pop("self", None) if receiver is None else receiver, bound
