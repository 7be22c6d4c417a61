"""Which classes can be stored, where their instances keep their state, and how one is found again."""

from __future__ import annotations

import enum
import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from otel_replay._codec.exceptions import COPY, ERROR
from otel_replay._codec.kinds import Kind, imported_class, kind_of
from otel_replay._codec.orm import MAPPED
from otel_replay._codec.standard import OBJECT
from otel_replay.errors import Unstorable, UsageError

T = TypeVar("T")

_HEAP_TYPE = 1 << 9
_SERVICE = re.compile(
    r"(Client|Connection|Context|Cursor|Engine|Executor|Logger|Manager|Pool|Provider|Service|Session"
    r"|Thread|Tracer|Transport)(Wrapper)?(\[.*)?$"
)


@dataclass(frozen=True, slots=True)
class Layout:
    """How the instances of one class are stored. It holds no reference to the class, so both can die."""

    kind: Kind
    # The class has to be named: it is not the kind's own type.
    named: bool = False
    # Each slot, with the place in the MRO of the class that declares it.
    slots: tuple[tuple[str, int], ...] = ()
    has_dict: bool = False
    # A dataclass, attrs class or pydantic model: it declares itself to be data.
    record: bool = False
    library: bool = False
    # Named like a client or connection.
    service: bool = False
    secret: bool = False


_layouts: WeakKeyDictionary[type, Layout | None] = WeakKeyDictionary()
_registered: dict[type, Kind] = {}
_registered_names: dict[str, type] = {}
_searched: WeakValueDictionary[str, type] = WeakValueDictionary()


def register_codec(cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Say how to store a type that otel-replay can't store by itself, and how to rebuild it.

    Call it before recording and again before replaying. It replaces any earlier codec of the class.

    Args:
        cls: The class. The codec serves its subclasses too.
        encode: Takes an instance and returns any value that can be stored. It runs while recording, so
            it must not change or consume the instance.
        decode: Takes what `encode` returned and gives an instance. That comes from a tape, so it should
            be treated as untrusted input.

    Raises:
        UsageError: `cls` is no class or is one of JSON's own types, or a function is not callable.
    """
    if not (isinstance(cls, type) and callable(encode) and callable(decode)):
        raise UsageError("register_codec(cls, encode, decode) takes a class and two functions.")
    if cls in (object, dict, list, str, int, float, bool, type(None)):
        raise UsageError(f"{cls.__name__} is stored as JSON. Register a codec for a narrower class.")
    _registered[cls] = Kind("custom", cls, lambda _, stored: decode(stored), encode)
    _registered_names[name_of(cls)] = cls
    _layouts.clear()


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def shown(name: str) -> str:
    return name.removeprefix("builtins:").replace(":", ".")


def layout_of(cls: type) -> Layout | None:
    """Return how to store instances of `cls`, or None if that can't be done or undone safely."""
    try:
        return _layouts[cls]
    except KeyError:
        found = _layouts[cls] = _work_out(cls)
        return found


def _work_out(cls: type) -> Layout | None:
    """Examine a class for `layout_of`, which remembers the answer."""
    mro = cls.__mro__
    if custom := next((_registered[each] for each in mro if each in _registered), None):
        return Layout(custom, named=True)
    if issubclass(cls, enum.Enum):
        return Layout(ENUM, named=True)
    kind = kind_of(cls)
    if kind and kind not in (OBJECT, ERROR):
        return Layout(kind, has_dict=kind.base and cls.__dictoffset__ != 0)

    base = next(each for each in mro if (kind := kind_of(each)) and kind.base)
    assert kind
    own = [each for each in mro if each not in base.__mro__]
    members = {name: member for each in reversed(own) for name, member in vars(each).items()}
    record = is_record(cls)
    library, service = not is_users(cls), bool(_SERVICE.search(cls.__name__))
    # Forged state in any of these would act on the machine: delete a path, kill a process, run a command.
    if cls is object or "__del__" in members or "__call__" in members:
        return None
    # A proxy that works out its `__dict__` would have to be run to be read.
    if "__dict__" in members and type(members["__dict__"]) not in (
        GetSetDescriptorType,
        MemberDescriptorType,
    ):
        return None
    if kind is not ERROR:
        closes = type(members.get("close")) is FunctionType or (library and service)
        if "__exit__" in members or "__aexit__" in members or (closes and kind is OBJECT and not record):
            return None
        if any(map(_has_native_state, own)):
            return None
    slots = slots_of(cls)
    if "_sa_class_manager" in members:
        return Layout(MAPPED, True, slots)
    secret = "get_secret_value" in members or name_of(cls) == "starlette.datastructures:Secret"
    return Layout(kind, True, slots, cls.__dictoffset__ != 0, record, library, service, secret)


def is_record(cls: type) -> bool:
    """Tell whether the class is a dataclass, an attrs class or a pydantic model."""
    marks = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__")
    return any(mark in vars(each) for each in cls.__mro__ for mark in marks)


def slots_of(cls: type) -> tuple[tuple[str, int], ...]:
    """Return each slot of a class, with the place in the MRO of the class that declares it."""
    return tuple(
        (name, at)
        for at, each in enumerate(cls.__mro__)
        if "__slots__" in vars(each)
        for name, member in vars(each).items()
        if type(member) is MemberDescriptorType
    )


def _has_native_state(cls: type) -> bool:
    """Whether the class is written in C or Rust, and so holds state that Python can't see."""
    if cls.__basicsize__ == object.__basicsize__ and not cls.__itemsize__:
        return False
    if not cls.__flags__ & _HEAP_TYPE or not (cls.__dictoffset__ or "__slots__" in vars(cls)):
        return True
    return getattr(vars(cls).get("__new__"), "__self__", None) is cls or any(
        type(member) in (MethodDescriptorType, WrapperDescriptorType) and member.__objclass__ is cls
        for member in vars(cls).values()
    )


def is_users(cls: type | FunctionType) -> bool:
    """Tell whether a class or function is the program's own, not the standard library's or a package's."""
    name = str(cls.__module__)
    if name.partition(".")[0] in sys.stdlib_module_names:
        return False
    try:
        file = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
        return "site-packages" not in file and "dist-packages" not in file
    except (KeyError, AttributeError, TypeError):
        return True


def fields_of(value: Any, layout: Layout) -> dict[str, Any]:
    """Return an instance's own state, read without running properties or `__getattr__`."""
    fields = dict(object.__getattribute__(value, "__dict__")) if layout.has_dict else {}
    # Set by `Box[int](...)`, for type checkers only.
    fields.pop("__orig_class__", None)
    mro = type(value).__mro__
    for name, at in layout.slots:
        with suppress(AttributeError):
            fields[name] = vars(mro[at])[name].__get__(value)
    return fields


def set_fields(value: Any, layout: Layout, fields: dict[str, Any]) -> None:
    """Make `fields` the instance's whole state, past `__setattr__` and so in frozen classes too."""
    rest = dict(fields)
    mro = type(value).__mro__
    for name, at in layout.slots:
        slot = vars(mro[at])[name]
        if name in rest:
            slot.__set__(value, rest.pop(name))
        else:
            with suppress(AttributeError):
                slot.__delete__(value)
    if layout.has_dict:
        namespace = object.__getattribute__(value, "__dict__")
        for name in namespace.keys() - rest.keys() - {"__orig_class__"}:
            del namespace[name]
        namespace.update(rest)
    elif rest:
        raise AttributeError(f"it has no field {next(iter(rest))!r}")


def find_class(name: str) -> type:
    """Return the class that a tape names, or raise `Unstorable` if it is not loaded. Nothing is imported."""
    module, _, qualname = name.partition(":")
    if found := _registered_names.get(name) or imported_class(module, qualname) or _searched.get(name):
        return found
    matches = _search(module, qualname)
    if len(matches) > 1:
        # A class defined in a function lingers after each call until it is collected.
        del matches
        gc.collect()
        matches = _search(module, qualname)
    if len(matches) == 1:
        if "<locals>" not in qualname:
            _searched[name] = matches[0]
        return matches[0]
    if matches:
        problem = f"{len(matches)} classes have that name here. Define it once, at the top of a module"
    else:
        problem = "no such class is loaded here. Define or import it before the call"
    raise Unstorable(
        f"The recorded value holds a {shown(name)}, but {problem}, "
        "or use otel_replay.register_codec(cls, encode, decode) and record again."
    )


def _search(module: str, qualname: str) -> list[type]:
    """Classes that no module holds by that name: local, generic, moved, or once in `__main__`."""
    alike = [cls for cls in _all_classes() if cls.__qualname__ == qualname and COPY not in vars(cls)]
    package = module.partition(".")[0]
    return [cls for cls in alike if cls.__module__ == module] or [
        cls
        for cls in alike
        if is_users(cls)
        and (module == "__main__" or str(cls.__module__).partition(".")[0] in (package, "__main__"))
    ]


def _all_classes() -> Iterator[type]:
    seen, pending = set(), [object]
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                yield cls


def _member_name(member: Any) -> Any:
    # A combination of flags has no name of its own.
    return member._name_ if type(member)._member_map_.get(member._name_) is member else int(member._value_)


def _member(cls: Any, name: Any) -> Any:
    if type(name) is int and issubclass(cls, enum.Flag):
        return cls._value2member_map_.get(name) or vars(enum.Flag)["_missing_"].__func__(cls, name)
    return cls._member_map_[name]


ENUM = Kind("enum", enum.Enum, _member, _member_name)
