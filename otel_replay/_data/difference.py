"""Where two requests or results differ: the field's path, and a short window on both values."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from operator import itemgetter
from typing import Any

import orjson

from otel_replay._data.text import line

_BEFORE, _AFTER, _WINDOW_BYTES = 28, 52, 200
_DEEPEST = 100
_LONGEST_PATH = 120


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT: Any = _Absent()


@dataclass(slots=True)
class Difference:
    """One field that differs. A side that lacks it is ABSENT."""

    keys: tuple[str | int, ...]
    recorded: Any
    now: Any

    @property
    def path(self) -> str:
        """As in `messages[3].content`; empty for the whole."""
        parts = [f"[{key}]" if isinstance(key, int) else f".{line(key, 40)}" for key in self.keys]
        path = "".join(parts).removeprefix(".")
        half = _LONGEST_PATH // 2
        return path if len(path) <= _LONGEST_PATH else f"{path[:half]}...{path[-half:]}"

    def texts(self) -> tuple[str, str]:
        # Two strings read best bare. Beside anything else, quotes tell "1" from 1.
        if isinstance(self.recorded, str) and isinstance(self.now, str):
            return self.recorded, self.now
        return json_text(self.recorded), json_text(self.now)

    def windows(self) -> tuple[str, str]:
        """Both values around the first character in which they differ, as inert lines."""
        recorded, now = self.texts()
        at = common_prefix(recorded, now)
        start = at - _BEFORE if at > _BEFORE + 12 else 0
        if start and (space := recorded.find(" ", start, at - 12)) >= 0:
            start = space + 1
        return _window(recorded, start, at + _AFTER), _window(now, start, at + _AFTER)


def parse(body: bytes) -> Any:
    """A body as JSON data, or else as text."""
    try:
        return orjson.loads(body)
    except ValueError:
        return body.decode(errors="backslashreplace")


def same_json(one: bytes, other: bytes) -> bool:
    """Whether two bodies are the same JSON but for its spacing, its escapes and the order of its keys.

    Unlike `parse`, it rounds no number and drops no key that is repeated.
    """
    try:
        return one == other or bool(_lossless(one) == _lossless(other))
    except (ValueError, ArithmeticError, RecursionError):
        return False


def _lossless(body: bytes) -> Any:
    return json.loads(
        body,
        parse_int=lambda text: (int, text),
        parse_float=lambda text: (float, Decimal(text), text.startswith("-")),
        object_pairs_hook=lambda pairs: (dict, sorted(pairs, key=itemgetter(0))),
    )


def differences(recorded: Any, now: Any, limit: int = 20) -> list[Difference]:
    """The first fields in which two parsed bodies differ. The order of an object's keys doesn't count."""
    return list(islice(_walk(recorded, now, ()), limit))


def common_prefix(one: str, other: str) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:  # by halves, since a prompt may hold megabytes of image
        middle = (low + high + 1) // 2
        if one[low:middle] == other[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _walk(recorded: Any, now: Any, keys: tuple[str | int, ...]) -> Iterator[Difference]:
    nested = type(recorded) is type(now) and len(keys) < _DEEPEST
    if nested and isinstance(now, dict):
        for key in recorded | now:
            yield from _walk(recorded.get(key, ABSENT), now.get(key, ABSENT), (*keys, key))
    elif nested and isinstance(now, list):
        for index, (old, new) in _aligned(recorded, now):
            yield from _walk(old, new, (*keys, index))
    elif type(recorded) is not type(now) or recorded != now:
        yield Difference(keys, recorded, now)


def _aligned(recorded: list[Any], now: list[Any]) -> Iterator[tuple[int, tuple[Any, Any]]]:
    """Pair the items, so that one put in or taken out doesn't make all that follow differ."""
    shorter, longer = sorted((recorded, now), key=len)
    gap = len(shorter)
    while gap and len(shorter) < len(longer) and shorter[gap - 1] == longer[gap - 1 - len(shorter)]:
        gap -= 1
    padded = shorter[:gap] + [ABSENT] * (len(longer) - len(shorter)) + shorter[gap:]
    return enumerate(zip(*((padded, now) if shorter is recorded else (recorded, padded)), strict=True))


def json_text(value: Any) -> str:
    """Return parsed data as JSON again."""
    try:
        return repr(value) if value is ABSENT else orjson.dumps(value).decode()
    except TypeError:
        return "(too deep to show)"


def _window(text: str, start: int, end: int) -> str:
    shown = text[start:end]
    if end >= len(text) and shown.endswith(" "):
        shown = shown[:-1] + "\\x20"  # or the two lines would look alike
    return line("..." * (start > 0) + shown + "..." * (end < len(text)), _WINDOW_BYTES) or "(empty)"
