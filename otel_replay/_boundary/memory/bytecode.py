"""What a function's code does with its variables, read from its bytecode without running it."""

from __future__ import annotations

import dis
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "STORE_FAST_LOAD_FAST")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_FILLERS = ("EXTENDED_ARG", "COPY", "NOP", "NOT_TAKEN")
# What lies between a call and the use of its result, also where that is awaited.
_ON_THE_WAY = (*_FILLERS, "CALL", "YIELD_VALUE", "RESUME", "JUMP_BACKWARD_NO_INTERRUPT", "END_SEND")
_CHANGING = re.compile(
    r"(add|append|clear|discard|extend|insert|pop|remove|setdefault|sort|update)(left|item)?$"
)


class Uses(NamedTuple):
    """What one function does with the object in one of its parameters."""

    named: frozenset[str]  # the attributes that it reads, assigns or deletes
    assigned: frozenset[str]
    changed: frozenset[str]  # those whose content it seems to change, as by `self.notes.append(...)`
    escapes: bool  # it also passes the object on, so other code may use any attribute


def _operations(code: CodeType) -> Iterator[tuple[str, object]]:
    """Yield each operation and its argument. An instruction that loads two variables counts as two."""
    for each in dis.get_instructions(code):
        if each.opname.startswith(_LOADS):
            names = each.argval if type(each.argval) is tuple else (each.argval,)
            yield from (("load", name) for name in names[each.opname.startswith("STORE") :])
        elif each.opname not in _FILLERS:
            yield each.opname, each.argval


@lru_cache(maxsize=2048)
def uses(code: CodeType, parameter: str) -> Uses:
    """Return what `code` itself does with `parameter`."""
    named, assigned, changed = set(), set(), set()
    escapes = parameter not in code.co_varnames or "super" in code.co_names
    operations = list(_operations(code))
    for at, (now, (operation, name)) in enumerate(pairwise(operations)):
        if operation == "STORE_ATTR":  # `self.count += 1` loads `self` long before it stores
            assigned.add(str(name))
        if now != ("load", parameter):
            continue
        if operation not in _ATTRIBUTES:
            escapes = True
            continue
        named.add(str(name))
        if _changes_content(operations[at + 2 : at + 14]):
            changed.add(str(name))
    return Uses(frozenset(named), frozenset(assigned & named), frozenset(changed), escapes)


def _changes_content(following: list[tuple[str, object]]) -> bool:
    """Tell whether the operations that follow the load of a container seem to change it."""
    for at, (operation, name) in enumerate(following):
        if (
            operation in _ATTRIBUTES
            and _CHANGING.match(str(name))
            and not (at and following[0][0] in _ATTRIBUTES)
        ):
            return True
        if operation.startswith(("STORE", "DELETE", "POP", "RETURN")):
            return operation.endswith(("SUBSCR", "SLICE"))
    return False


def copies(code: CodeType) -> dict[str, str]:
    """Return each attribute to which `code` assigns a variable as it is, with that variable's name."""
    found = {}
    stack: list[Any] = []  # the name of each value that is a variable's, or a list of such for a tuple
    for each in dis.get_instructions(code):
        size = len(stack) + dis.stack_effect(each.opcode, each.arg, jump=False)
        if each.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            stack += each.argval if type(each.argval) is tuple else [each.argval]
        elif each.opname == "SWAP" and len(stack) >= each.argval:
            stack[-1], stack[-each.argval] = stack[-each.argval], stack[-1]
        elif each.opname == "BUILD_TUPLE" and each.argval:
            stack[-each.argval :] = [stack[-each.argval :]]
        elif each.opname == "UNPACK_SEQUENCE" and stack and type(stack[-1]) is list:
            stack[-1:] = reversed(stack[-1])
        elif each.opname == "STORE_ATTR":
            if len(stack) > 1 and type(stack[-2]) is str:
                found[each.argval] = stack[-2]
            del stack[-2:]
        elif size >= len(stack):  # a method's or an attribute's load replaces the value on top
            kept = stack[:-1] if each.opname in _ATTRIBUTES or size == len(stack) else stack
            stack = kept + [None] * (size - len(kept))
        else:
            stack = [*stack[: size - 1], None] if size > 0 else []
    return found


def functions_in(member: object) -> list[FunctionType]:
    """Return the functions behind a member of a class: a method's, beneath `@tool`, or a property's."""
    if type(member) is property:
        return [each for each in (member.fget, member.fset, member.fdel) if type(each) is FunctionType]
    if issubclass(type(member), cached_property):
        member = vars(member)["func"]
    while type(member) is FunctionType and member.__code__.co_qualname.endswith(".<locals>.wrapper"):
        if "otel_replay_tool" not in vars(member):
            break
        member = vars(member)["__wrapped__"]
    return [member] if type(member) is FunctionType else []


@lru_cache(maxsize=2048)
def _follow(code: CodeType, parameter: str | None) -> Uses | None:
    """Return the uses of a parameter, by default the first, or None if any attribute may be used."""
    if not (parameter or code.co_argcount) or (used := uses(code, parameter or code.co_varnames[0])).escapes:
        return None
    return used


def attributes_used(function: object, parameter: str | None, cls: type) -> frozenset[str] | None:
    """Return the attributes that `function` can reach of the `cls` in `parameter`, or None for any.

    The methods and properties that it names are followed. A `parameter` of None is the first one.
    """
    pending = [(each, parameter) for each in functions_in(function)]
    if not pending:
        return None
    found: set[str] = set()
    while pending:
        each, name = pending.pop()
        if (used := _follow(each.__code__, name)) is None:
            return None
        for attribute in used.named - found:
            found.add(attribute)
            for base in cls.__mro__:
                if attribute in base.__dict__:
                    pending += [(method, None) for method in functions_in(base.__dict__[attribute])]
                    break
    return frozenset(found)


class Outer(NamedTuple):
    """What a function does outside its own frame."""

    named: tuple[str, ...]  # the globals that it names
    assigned: frozenset[str]  # the globals and closure variables that it assigns
    acts: bool  # it calls something or stores something, so that a call of it may leave a trace


@lru_cache(maxsize=2048)
def outer(code: CodeType) -> Outer:
    """Return what `code` does outside its own frame."""
    operations = [(operation, str(name)) for operation, name in _operations(code)]
    local = ("STORE_FAST", "DELETE_FAST")
    return Outer(
        tuple(dict.fromkeys(name for operation, name in operations if operation.endswith("_GLOBAL"))),
        frozenset(name for operation, name in operations if operation in ("STORE_GLOBAL", "STORE_DEREF")),
        any(op.startswith(("CALL", "STORE", "DELETE")) and not op.startswith(local) for op, _ in operations),
    )


@lru_cache(maxsize=2048)
def is_closed(code: CodeType) -> bool:
    """Tell whether `code` can reach nothing but its arguments and the variables that it names."""
    nested = any(type(each) is CodeType for each in code.co_consts)
    imports = any(operation == "IMPORT_NAME" for operation, _ in _operations(code))
    return not (nested or imports or outer(code).assigned or any("__" in name for name in code.co_names))


@lru_cache(maxsize=2048)
def _instructions(code: CodeType) -> tuple[list[int], list[str]]:
    instructions = list(dis.get_instructions(code))
    return [each.offset for each in instructions], [each.opname for each in instructions]


def _ahead(frame: FrameType) -> tuple[list[str], int]:
    """Return the operations of a frame's code, and the index of the one after that which it is at."""
    offsets, operations = _instructions(frame.f_code)
    return operations, bisect_right(offsets, frame.f_lasti)


def drops_result(frame: FrameType) -> bool:
    """Tell whether `frame` will throw away the result of the call that it is making."""
    operations, at = _ahead(frame)
    return next((each for each in operations[at:] if each not in _ON_THE_WAY), "") == "POP_TOP"


def is_starting(frame: FrameType) -> bool:
    """Tell whether `frame` is at its first line, and is not being resumed."""
    operations, at = _ahead(frame)
    return at <= operations.index("RESUME") + 1


def is_suspending(frame: FrameType) -> bool:
    """Tell whether `frame`, which is being left, is at a `yield` or an `await`."""
    operations, at = _ahead(frame)
    return operations[at - 1] in ("YIELD_VALUE", "RESUME")
