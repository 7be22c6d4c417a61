"""Repeating on replay what a tool did to its arguments."""

from __future__ import annotations

from operator import is_
from typing import Any

from otel_replay._codec.classes import Layout, fields_of, layout_of, name_of, set_fields, shown
from otel_replay._codec.exceptions import ERROR
from otel_replay._codec.keys import key
from otel_replay._codec.orm import MAPPED
from otel_replay._codec.tags import Missing
from otel_replay._codec.writer import dumps


def restore(target: Any, recorded: Any) -> bool:
    """Make `target` equal to `recorded`, in place. False if it can't be.

    The parts of `target` are kept and updated where they can be, since the program may hold them too.
    """
    try:
        return _Merger().merge(target, recorded) is target and is_whole(target)
    except Exception:
        return False


def is_whole(value: Any) -> bool:
    """Tell whether `value` holds no stand-in for a part that could not be rebuilt."""
    omitted: list[str] = []
    dumps(value, omitted)
    return shown(name_of(Missing)) not in omitted


def _mutable(value: Any) -> Layout | None:
    layout = layout_of(type(value))
    if layout is None or layout.kind in (ERROR, MAPPED) or layout.secret:
        return None
    return layout if layout.kind.fill or layout.kind.name in ("object", "namespace") else None


class _Merger:
    """One update of a live value to a recorded one, which keeps as many of its objects as it can."""

    def __init__(self) -> None:
        # By the id of a recorded part: the part, and the live object that stands for it.
        self.merged: dict[int, tuple[Any, Any]] = {}
        self.used: set[int] = set()

    def merge(self, live: Any, recorded: Any) -> Any:
        """Return `live`, brought up to date, or else `recorded` to take its place."""
        if type(recorded) is Missing:
            return recorded if live is _ABSENT else live
        if id(recorded) in self.merged:
            return self.merged[id(recorded)][1]
        if type(live) is not type(recorded) or id(live) in self.used:
            return recorded
        if type(live) is tuple and len(live) == len(recorded):
            parts = tuple(map(self.merge, live, recorded))
            return live if all(map(is_, parts, live)) else parts
        layout = _mutable(live)
        if layout is None:
            return live if _overwrite(live, recorded) or dumps(live) == dumps(recorded) else recorded
        self.merged[id(recorded)] = recorded, live
        self.used.add(id(live))
        kind = layout.kind
        if kind.items and kind.fill:
            items = self.contents(kind.items(live), kind.items(recorded))
            kind.cls().clear(live)  # type: ignore[attr-defined]
            kind.fill(live, items)
        set_fields(live, layout, self.contents(fields_of(live, layout), fields_of(recorded, layout)))
        return live

    def contents(self, live: Any, recorded: Any) -> Any:
        """Return the recorded items or fields, each merged into the live one that it corresponds to."""
        if type(recorded) is dict:
            return {name: self.merge(live.get(name, _ABSENT), item) for name, item in recorded.items()}
        if type(recorded) is not list:
            return recorded
        # Items that only moved, as in a sort, are found by value; the rest are paired by position.
        places: dict[bytes, list[int]] = {}
        for at in reversed(range(len(live))):
            places.setdefault(key(live[at]), []).append(at)
        found = [same.pop() if (same := places.get(key(item))) else None for item in recorded]
        free = set(range(len(live))).difference(found) if len(recorded) >= len(live) else set()
        paired = [at if place is None and at in free else place for at, place in enumerate(found)]
        return [
            self.merge(_ABSENT if place is None else live[place], item)
            for place, item in zip(paired, recorded, strict=True)
        ]


def _overwrite(live: Any, recorded: Any) -> bool:
    """Update the mutable types that are stored as a whole."""
    layout = layout_of(type(live))
    name = layout.kind.name if layout else None
    if name == "ndarray" and (live.shape, live.dtype) == (recorded.shape, recorded.dtype):
        if not live.flags.writeable:
            return False
        live[...] = recorded
    elif name == "array" and live.typecode == recorded.typecode:
        live[:] = recorded
    elif name in ("BytesIO", "StringIO"):
        live.seek(0)
        live.truncate()
        live.write(recorded.getvalue())
        live.seek(recorded.tell())
    elif name == "pandas.DataFrame":
        # What pandas itself does for `inplace=True`.
        live._update_inplace(recorded)
    else:
        return False
    return True


_ABSENT = object()
