"""Finds the parts of a tool's result that are the program's own objects, so that a replay returns those.

A link is two paths: one in the result, and one from the call's arguments or `self` as the call left them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary.memory.objects import assign, attributes, shape_of
from otel_replay._boundary.memory.snapshot import Path, Root
from otel_replay._codec import SCALARS

_MOST_PARTS = 20_000  # that are looked at in a result, and in the arguments
_MOST_HELD = 2000  # likewise in a `self`


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield what a value holds, each with its key. Indexes count from the end, as a snapshot's do."""
    cls = type(value)
    if issubclass(cls, dict):
        return reversed(dict.items(value))
    if cls in (list, tuple, deque):
        return zip(range(-1, -len(value) - 1, -1), reversed(value), strict=False)
    shape = shape_of(cls)
    return iter(attributes(value, shape).items() if shape and shape.data else ())


def _walk(path: Path, root: Root, room: int) -> Iterator[tuple[Path, Any]]:
    """Yield the nearest objects that can be reached from `root`, each with its path."""
    pending, seen = deque([(path, root.value)]), {id(root.value)}
    only = root.only if (shape := shape_of(type(root.value))) and shape.data else None
    while pending:
        at, value = pending.popleft()
        yield at, value
        parts = list(islice(_parts(value), max(room // 2, 0)))
        room -= len(parts)
        for key, part in parts:
            named = at is not path or only is None or key in only
            if named and type(part) not in SCALARS and type(key) in (str, int) and id(part) not in seen:
                seen.add(id(part))
                pending.append(((*at, key), part))


def _is_mutable(value: object) -> bool:
    cls = type(value)
    return issubclass(cls, dict | list | set | deque) or bool((shape := shape_of(cls)) and shape.data)


def links(result: Any, roots: dict[str, Root]) -> list[list[list[Any]]]:
    """Return a link for each outermost part of `result` that can be reached from `roots`."""
    wanted = {id(part): at for at, part in _walk((), Root(result, True), _MOST_PARTS) if _is_mutable(part)}
    found: dict[Path, Path] = {}
    for name, root in roots.items() if wanted else ():
        for at, part in _walk((name,), root, _MOST_PARTS if root.handed else _MOST_HELD):
            if (inner := wanted.get(id(part))) is not None:
                found.setdefault(inner, at)
                if not inner:
                    return [[[], list(at)]]
    outermost = [at for at in found if not any(at[:end] in found for end in range(len(at)))]
    return [[list(at), list(found[at])] for at in outermost]


def relinked(result: Any, found: Any, roots: dict[str, Root]) -> Any:
    """Return `result` with the program's objects in place of their copies.

    A copy stays if its object is not here or is not equal, as in a cache that is cold now.
    """
    for link in found if type(found) is list else ():
        with suppress(LookupError, TypeError, ValueError):
            inner, (name, *path) = link
            result = _replaced(result, inner, reduce(_part, path, roots[name].value))
    return result


def _part(value: Any, key: Any) -> Any:
    if issubclass(type(value), dict):
        return dict.get(value, key)
    return value[key] if type(value) in (list, tuple, deque) else dict(_parts(value))[key]


def _replaced(value: Any, path: list[Any], live: Any) -> Any:
    """Return `value` with `live` at that path, if an equal copy is there."""
    if not path:
        return live if type(live) is type(value) and codec.key(live) == codec.key(value) else value
    key, old = path[0], _part(value, path[0])
    if (new := _replaced(old, path[1:], live)) is old:
        return value
    if type(value) is tuple:
        return (*value[:key], new, *value[key:][1:])
    if issubclass(type(value), dict):
        dict.__setitem__(value, key, new)
    elif shape := shape_of(type(value)):
        assign(value, shape, {key: new}, [])
    else:
        value[key] = new
    return value
