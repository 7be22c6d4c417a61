"""Which objects hold the program's data, which are services, and how an object's attributes are read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay._boundary.memory.bytecode import copies, functions_in, uses
from otel_replay._codec import SCALARS
from otel_replay._codec.classes import Layout, fields_of, is_record, is_users, layout_of, slots_of
from otel_replay._codec.standard import OBJECT

# What a tool does to one of these, such as logging in or counting requests, belongs to the outside.
_CLIENT = re.compile(r"(Client|Connection|Cursor|Engine|Executor|Logger|Pool|Thread|Tracer|Transport)$")
_CALLBACK = re.compile(r"(?i)(^|_)(on|cb|emit|notify|progress|report)(_|$)|callback|handler|hook|listener")
_HANDLER = re.compile(r"on(_|[A-Z])|(emit|callback)$")
_CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__", "model_post_init")
_NO_STATE = ("abc", "builtins", "collections", "pydantic", "pydantic_settings", "typing")


@dataclass(frozen=True, slots=True)
class Shape:
    """What the code of one class says about its instances' attributes."""

    layout: Layout
    data: bool  # the class is the program's own, or declares itself to be data
    record: bool
    client: bool
    given: frozenset[str]  # set from the constructor's parameters
    required: frozenset[str]  # of those, the ones whose parameter has no default
    reassigned: frozenset[str]  # assigned by other methods
    changed: frozenset[str]  # containers that other methods change in place
    handlers: tuple[str, ...]  # the program's methods that are named for an event, as `on_token` is
    own: frozenset[str] | None  # if it extends a library's class, the attributes that the program names


_shapes: WeakKeyDictionary[type, Shape | None] = WeakKeyDictionary()


def shape_of(cls: type) -> Shape | None:
    """Return the shape of a class, or None if its instances have no attributes that can be read safely."""
    try:
        return _shapes[cls]
    except KeyError:
        found = _shapes[cls] = _work_out(cls)
        return found


def _work_out(cls: type) -> Shape | None:
    """Examine a class for `shape_of`, which remembers the answer."""
    members = {name: member for each in reversed(cls.__mro__) for name, member in vars(each).items()}
    has_dict = cls.__dictoffset__ != 0
    readable = "__dict__" not in members or type(members["__dict__"]) in (
        GetSetDescriptorType,
        MemberDescriptorType,
    )
    stored = layout_of(cls)
    if not readable or issubclass(cls, type | Enum) or str(cls.__module__).startswith("otel_replay."):
        return None
    if stored and (stored.secret or stored.kind.name not in ("object", "namespace", "custom")):
        return None
    layout = Layout(OBJECT, slots=slots_of(cls), has_dict=has_dict)
    if not (has_dict or layout.slots):
        return None
    users = [each for each in cls.__mro__ if is_users(each)]
    data = bool(users) or cls is SimpleNamespace or (is_record(cls) and not (stored and stored.service))
    given, required, reassigned, changed, named = _read_methods(users)
    for name, has_default in _declared(members):
        given.add(name)
        if not has_default:
            required.add(name)
    bases = {str(each.__module__).partition(".")[0] for each in cls.__mro__ if each not in users}
    own = None
    if users and not bases.issubset(_NO_STATE):
        inherited = {name for each in cls.__mro__ if each not in users for name, _ in _declared(vars(each))}
        own = frozenset(named | (given - inherited))
    sets = frozenset(given), frozenset(required), frozenset(reassigned), frozenset(changed)
    handlers = tuple(name for each in users for name in vars(each) if _HANDLER.match(name))
    return Shape(layout, data, is_record(cls), bool(_CLIENT.search(cls.__name__)), *sets, handlers, own)


def _read_methods(classes: list[type]) -> tuple[set[str], ...]:
    """Return the attributes that the methods of these classes get, require, reassign, change and name."""
    given: set[str] = set()
    required: set[str] = set()
    reassigned: set[str] = set()
    changed: set[str] = set()
    named: set[str] = set()
    for name, member in [pair for each in classes for pair in vars(each).items()]:
        for function in functions_in(member):
            code = function.__code__
            if not code.co_argcount:
                continue
            used = uses(code, code.co_varnames[0])
            named |= used.named
            if name not in _CONSTRUCTORS:
                reassigned |= used.assigned
                changed |= used.changed
            elif code.co_filename.startswith("<") and any(map(is_record, classes)):
                continue  # generated from the declared fields
            else:
                parameters, copied = _parameters(function), copies(code)
                for attribute in used.assigned:
                    source = copied.get(attribute, "")
                    source = source if source in parameters else attribute.lstrip("_")
                    if source in parameters:
                        given.add(attribute)
                        required.update([] if parameters[source] else [attribute])
    return given, required, reassigned, changed, named


def _parameters(function: FunctionType) -> dict[str, bool]:
    """Return whether each parameter of a function has a default, by its name."""
    code = function.__code__
    first_default = code.co_argcount - len(function.__defaults__ or ())
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    keywords = function.__kwdefaults__ or {}
    return {name: first_default <= at < code.co_argcount or name in keywords for at, name in enumerate(names)}


def _declared(members: Any) -> Iterator[tuple[str, bool]]:
    """Yield each field of a record that its maker gives, and whether it has a default."""
    for name, field in members.get("__dataclass_fields__", {}).items():
        if field.init and not callable(field.default_factory):
            yield name, field.default is not field.default_factory  # without either, both are MISSING
    for name, field in members.get("__pydantic_fields__", {}).items():
        if field.default_factory is None:
            yield name, not field.is_required()
    for field in members.get("__attrs_attrs__", ()):
        if field.init and type(field.default).__name__ != "Factory":
            yield field.name, type(field.default).__name__ != "_Nothing"


def attributes(value: object, shape: Shape) -> dict[str, Any]:
    """Return an object's attributes, without those that are the business of a library's base class."""
    found = fields_of(value, shape.layout)
    if shape.own is None:
        return found
    return {name: item for name, item in found.items() if name in shape.own or name == "__pydantic_private__"}


def assign(value: object, shape: Shape, changed: dict[str, Any], removed: list[str]) -> None:
    """Set and delete attributes past `__setattr__`, so that none of the program's code runs."""
    mro = type(value).__mro__
    slots = {name: vars(mro[at])[name] for name, at in shape.layout.slots}
    for name in removed:
        with suppress(AttributeError, KeyError):
            if name in slots:
                slots[name].__delete__(value)
            else:
                del object.__getattribute__(value, "__dict__")[name]
    for name, item in changed.items():
        if name in slots:
            slots[name].__set__(value, item)
        else:
            object.__getattribute__(value, "__dict__")[name] = item


def is_callback_name(key: object) -> bool:
    """Tell whether a parameter or an attribute is named like a callback."""
    return type(key) is str and _CALLBACK.search(key) is not None


def is_service(value: object) -> bool:
    """Tell whether `value` is a client, a lock or the like, which a tool makes in order to do its work."""
    cls = type(value)
    if cls in SCALARS or cls in (list, dict, FunctionType) or hasattr(cls, "__next__"):
        return False
    layout = layout_of(cls)
    if layout is None or _CLIENT.search(cls.__name__):
        return True
    return layout.kind is OBJECT and layout.library and (callable(value) or not layout.record)
