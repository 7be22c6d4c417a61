"""Adds to a tool's call whom it is called on, and a snapshot of what it can change."""

from __future__ import annotations

import functools
from dataclasses import dataclass, fields
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary.calls import begin
from otel_replay._boundary.descriptions import Call
from otel_replay._boundary.faults import failsafe, fault
from otel_replay._boundary.memory import receivers
from otel_replay._boundary.memory.bytecode import attributes_used, functions_in, outer
from otel_replay._boundary.memory.echoes import echoing
from otel_replay._boundary.memory.objects import shape_of
from otel_replay._boundary.memory.snapshot import Root, Snapshot
from otel_replay._boundary.scope import untracked
from otel_replay._boundary.session import OpenStep, Scope
from otel_replay._codec import SCALARS
from otel_replay._codec.classes import is_users
from otel_replay._data import contexts

# A tool's closure may say whom it serves. What the tool does to it is left alone, as its globals are.
_Variables = tuple[tuple[str, Any], ...]
_NOT_DESCRIBED = frozenset((list, dict, set, FunctionType, bool, float, bytes, type(None)))


@dataclass(slots=True)
class ReachingCall(Call):
    """The call of a tool that can reach more than plain data."""

    snapshot: Snapshot | None = None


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
    """Tell whether `function` is bound to no object. If so, give the call the context of its closure."""
    if type(function) is not FunctionType:
        return False
    if function.__closure__ and (variables := _variables(function)):
        if any(type(value) not in (str, int) for _, value in variables):
            return False
        call.context = _simple_context(call.name, variables) if is_users(function) else b""
    return True


class _Reach:
    """Collects the context and the roots of one call."""

    def __init__(self, call: Call, scope: Scope) -> None:
        self._call, self._session = call, scope.session
        self._context: dict[str, Any] = {}
        self._roots: dict[str, Root] = {}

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
        if codec.has_omissions(call.body):
            for name, value in arguments.items():
                lent = name.rpartition(".")[0] in shared or name in shared
                if type(value) not in SCALARS and not lent and codec.has_omissions(codec.key(value)):
                    self._add(name, value, attributes_used(function, name, type(value)), handed=True)
        if type(function) is FunctionType and function.__closure__ and is_users(function):
            self._describe(f"the closure of {call.name}", function, _closure(_variables(function)))
        call.context = contexts.dumps(self._context)
        if not self._roots:
            return call, None
        snapshot = Snapshot(self._roots, [each for each in arguments.values() if type(each) in (str, int)])
        if not snapshot.holders:
            return call, None
        reaching = ReachingCall(*(getattr(call, each.name) for each in fields(Call)))
        reaching.snapshot = snapshot
        return reaching, snapshot

    def _add(self, label: str, value: Any, used: frozenset[str] | None, handed: bool) -> None:
        found = receivers.Description()
        if type(value) in SCALARS:
            found.add_value(label, label, value, 0, given=True, setting=True)
        else:
            found.add(label, value, used)
            if label == "self" and not issubclass(type(value), type):
                found.settings["the class of self"] = type(value).__name__
            if handed or is_users(type(value)) or type(value) in (dict, SimpleNamespace):
                self._roots[label] = Root(value, handed, used)
        self._describe(label, value, found)

    def _describe(self, label: str, value: object, found: receivers.Description) -> None:
        found.traits = self._session.collector(receivers.FirstSights).keep(label, value, found.traits)
        self._context |= receivers.fields(label, found)


def _variables(function: FunctionType) -> _Variables:
    """Return the variables with which a factory made the tool, but for those that it assigns itself."""
    code, found = function.__code__, []
    assigned = outer(code).assigned
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
        if type(value) not in _NOT_DESCRIBED and name not in assigned:
            found.append((name, value[:1000] if type(value) is str else value))
    return tuple(found)


def _closure(variables: _Variables) -> receivers.Description:
    found = receivers.Description()
    for name, value in variables:
        found.add_value(name, name, value, 0, given=True)
    return found


@functools.lru_cache(maxsize=256)
def _simple_context(tool: str, variables: _Variables) -> bytes:
    """Return the context of a tool that has nothing but text and numbers in its closure."""
    return contexts.dumps(receivers.fields(f"the closure of {tool}", _closure(variables)))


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
