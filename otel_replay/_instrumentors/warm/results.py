"""What can be told about a cached result: whether it can change, and whether it is data for a tape."""

from __future__ import annotations

import gc
import sys
import zlib
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._codec.classes import is_users

_MOST_OBJECTS = 10_000
_LARGEST_RESULT = 256 << 10
_FROZEN = ("Pattern", "Decimal", "Fraction", "UUID", "date", "datetime", "timedelta", "PosixPath", "complex")


def is_frozen(value: Any, depth: int = 3) -> bool:
    """Tell whether a result is plainly one that nothing can change."""
    cls = type(value)
    if cls in codec.SCALARS or issubclass(cls, Enum | type):
        return True
    if issubclass(cls, tuple | frozenset):
        return depth > 0 and len(value) < 100 and all(is_frozen(each, depth - 1) for each in value)
    return cls.__name__ in _FROZEN and not is_users(cls)


def stored(value: Any) -> bytes | None:
    """Return the stored form of a result that is data, and not too large. A client, say, has none."""
    if not _is_small(value):
        return None
    omitted: list[str] = []
    data = codec.dumps(value, omitted)
    return None if omitted or len(data) > _LARGEST_RESULT else data


def checksum(value: Any) -> int | None:
    """Return a number by which a change to a result shows, or None if it is no data or is too large."""
    if not _is_small(value):
        return None
    key = codec.key(value, True)
    return None if codec.has_omissions(key) or len(key) > _LARGEST_RESULT else zlib.crc32(key)


def _is_small(value: Any) -> bool:
    """Tell quickly whether a result is worth writing out. It may be a model of many gigabytes."""
    found, seen, size = [value], set(), 0
    for each in found:
        cls = type(each)
        if id(each) in seen or issubclass(cls, type | ModuleType | FunctionType | Enum):
            continue
        seen.add(id(each))
        if cls.__module__ == "builtins":
            size += sys.getsizeof(each)
        elif cls.__module__ == "numpy":
            size += getattr(each, "nbytes", 0)
        if size > 4 * _LARGEST_RESULT or len(seen) > _MOST_OBJECTS:
            return False
        found += gc.get_referents(each)
    return True
