"""Tells the keys of caches apart without calling a `__hash__` or `__eq__` of the program's."""

from __future__ import annotations

import gc
import weakref
from contextlib import suppress
from types import MethodType, WrapperDescriptorType
from typing import Any

_SCALARS = (str, int, bytes, float, bool, type(None))
_DEEPEST = 8
_MOST_FIELDS = 32
_TRUSTED = (
    "enum",
    "fractions",
    "ipaddress",
    "pathlib",
    "pathlib._local",
    "uuid",
)  # their keys hold no others


def is_plain(key: Any, depth: int = _DEEPEST) -> bool:
    """Tell whether hashing and comparing a key runs none of the program's code."""
    cls: Any = type(key)
    if cls in _SCALARS or cls is MethodType:
        return True
    if not (_is_trusted(cls.__hash__) and _is_trusted(cls.__eq__)):
        return False
    if issubclass(cls, tuple | frozenset):
        return depth > 0 and all(is_plain(each, depth - 1) for each in _items(key))
    return not issubclass(cls, weakref.ref)  # which has the hash of its object


def _is_trusted(method: Any) -> bool:
    return type(method) is WrapperDescriptorType or getattr(method, "__module__", "") in _TRUSTED


def _items(key: Any) -> Any:
    return tuple.__iter__(key) if issubclass(type(key), tuple) else frozenset.__iter__(key)


def outline(key: Any, fields: int = 0, depth: int = _DEEPEST) -> int:
    """Return a hash of a key, in which an object that is not plain counts as its class.

    Equal keys nearly always have the same outline, and others may. With `fields` such an object also counts
    as what it holds, to that depth: keys that differ then nearly always differ in outline, and others may.
    """
    cls = type(key)
    if is_plain(key):
        with suppress(TypeError, ValueError):
            return hash(key)
    if depth and issubclass(cls, tuple | frozenset):
        parts = [outline(each, fields, depth - 1) for each in _items(key)]
        return hash(tuple(parts) if issubclass(cls, tuple) else frozenset(parts))
    held = [outline(each, fields - 1) for each in _held(key)[:_MOST_FIELDS]] if fields else []
    if fields and issubclass(cls, str):
        held.append(str.__hash__(key))
    return hash((id(cls), *sorted(held)))


def _held(value: Any) -> list[Any]:
    """Return the objects that `value` refers to, whether or not Python has put its attributes in a dict."""
    found = gc.get_referents(value)
    return [part for each in found for part in (list(each.values()) if type(each) is dict else (each,))]


def detailed(key: Any) -> int:
    """Return the outline of a key with its objects' fields."""
    return outline(key, 3)
