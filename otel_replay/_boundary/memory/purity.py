"""Tells which of the program's code can be run once more, since it only computes with plain data."""

from __future__ import annotations

from collections.abc import Iterable
from types import CodeType
from typing import Any

from otel_replay._boundary.memory.bytecode import is_closed, outer
from otel_replay._boundary.memory.receivers import is_plain

_MOST_VALUES = 10_000
_HARMLESS = frozenset(
    """abs all any bool dict divmod enumerate float int isinstance len list max min range reversed round
    sorted str sum tuple zip""".split()  # noqa: SIM905
)


def is_data(values: Iterable[Any]) -> bool:
    """Tell whether these are nothing but plain values and Python's own containers, and not too many."""
    pending, room = list(values), _MOST_VALUES
    while pending and room > 0:
        value = pending.pop()
        if type(value) in (dict, list, tuple, set, frozenset):
            room -= len(value) + 1
            if room > 0:
                pending += value.items() if type(value) is dict else value
        elif not (is_plain(value) or type(value) is range):
            return False
    return room > 0


def only_computes(code: CodeType, variables: dict[str, Any]) -> bool:
    """Tell whether `code` has no effect as long as its `variables` and its arguments are data."""
    return is_closed(code) and all(name in variables or name in _HARMLESS for name in outer(code).named)
