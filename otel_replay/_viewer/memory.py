"""What a tool did in memory, in words: the callbacks that it called, and the objects that it changed."""

from __future__ import annotations

from typing import Any

from otel_replay._data.text import memory_path
from otel_replay._viewer.blocks import Block
from otel_replay._viewer.values import as_json, as_text, plain
from otel_replay.tape import IN_MEMORY, IN_RESULT, Step

_ECHO = b'{"~!":"echo"'
_VERBS = {"call": "called", "ask": "asked", "put": "put in", "get": "took from"}


def is_echo(part: bytes) -> bool:
    """Tell whether a part of a step is something that the tool did while it ran, and no result."""
    return part.startswith(_ECHO)


def blocks(step: Step) -> list[Block]:
    """Return a block for each thing that a step did in memory. One of an unknown shape is shown as it is."""
    found = [_echo(plain(part)) for part in step.parts if is_echo(part) and not step.http]
    if step.changed:
        changed = plain(step.changed)
        others = changed.pop(IN_MEMORY, []) if isinstance(changed, dict) else []
        if isinstance(changed, dict):
            changed.pop(IN_RESULT, None)
        found += [as_text(changed)] if changed else []
        found += map(_change, others if isinstance(others, list) else [others])
    return [Block("", "changed", text) for text in found]


def _echo(echo: Any) -> str:
    match echo:
        case {"at": list(path), "do": str(action), "args": [list(args), _], "kwargs": [dict(kwargs), _]}:
            given = [*map(as_json, args), *(f"{name}={as_json(value)}" for name, value in kwargs.items())]
            return f"{_VERBS.get(action, action)} {memory_path(path)}({', '.join(given)})"
    return _change(echo)


def _change(change: Any) -> str:
    match change:
        case {"lost": str(place)}:
            return f"{place}, in a way that can't be restored"
        case {"at": list(path), "values": dict(values), "how": how}:
            return f"{memory_path(path)}: {as_json(next(iter(values.values()), how))}"
    return as_text(change)
