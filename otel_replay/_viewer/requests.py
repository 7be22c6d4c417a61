"""Requests as JSON fields, parsing and holding only what no earlier request had.

An agent resends its whole history with each call. Here a resent message is the same `Item` every
time, so it costs a pointer, whatever its size.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, count, islice, repeat, takewhile
from operator import ne
from typing import Any

from otel_replay._viewer.values import as_json, from_codec, from_json, plain
from otel_replay.tape import Step

WHOLE = ""  # the one field of a body that is no JSON object
DIALOGUES = ("messages", "contents", "input")

_CONVERSATIONS = 256
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_CONTINUED = "\0"  # names the array that a piece begins in the middle of


@dataclass(slots=True, eq=False)
class Item:
    """A field's value, or one element of a field that is an array of objects."""

    value: Any
    text: str  # as JSON


Fields = dict[str, Item | list[Item]]


@dataclass(slots=True, eq=False)
class ParsedRequest:
    """A step's request as fields, and how it relates to the earlier request that it goes on from."""

    step: int
    fields: Fields
    base: int = 0  # the earlier step that it goes on from
    before: Fields = field(default_factory=dict)  # that step's fields
    # Each array as ranges of the same array in `before`, and new items.
    runs: dict[str, list[range | Item]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Parsed:
    """A recent request, kept so that the next one that starts alike need not be parsed whole."""

    step: Step
    segments: list[bytes]
    fields: Fields
    # Where parsing can be taken up again: after so many segments, fields, and items of the last field.
    checkpoints: list[tuple[int, int, int]]


class Requests:
    """Reads one tape's requests, in order."""

    def __init__(self) -> None:
        self._items: dict[str, Item] = {}
        self._depths: dict[bytes, int] = {}
        self._pieces: dict[tuple[Any, ...], Fields] = {}
        self._messages: dict[bool, dict[bytes, Item]] = {False: {}, True: {}}  # by segment, for HTTP or not
        self._recent: deque[_Parsed] = deque(maxlen=_CONVERSATIONS)  # the latest first

    def read(self, step: Step) -> ParsedRequest:
        """Return a step's request, with what it repeats of an earlier one."""
        try:
            now = self._parse(step)
        except ValueError:
            body = step.body
            return ParsedRequest(
                step.number, {WHOLE: self._item(plain(body, http=step.http))} if body else {}
            )
        request = ParsedRequest(step.number, now.fields)
        arrays = {name: value for name, value in now.fields.items() if isinstance(value, list)}
        if not arrays and step.kind != "model":
            return request
        if base := self._base(now, arrays):
            request.base, request.before = base.step.number, base.fields
        for name, items in arrays.items():
            request.runs[name] = _runs(elements(request.before.get(name)), items)
        # A request whose last message lives on in this one is done with.
        if base and all(_ends_alike(request, name) for name in base.fields):
            self._recent.remove(base)
        self._recent.appendleft(now)
        return request

    def _base(self, now: _Parsed, arrays: dict[str, list[Item]]) -> _Parsed | None:
        """The request whose latest messages this one repeats most; of equals, the most recent."""
        name = next((name for name in arrays if name in DIALOGUES), None)
        name = name or max(arrays, key=lambda name: len(arrays[name]), default=None)
        recent = (old for old in self._recent if old.step.kind == now.step.kind)
        if name is None:
            return next((old for old in recent if old.fields.keys() == now.fields.keys()), None)
        kin = [old for old in recent if isinstance(old.fields.get(name), list)]
        if len(kin) < 2:
            return kin[0] if kin else None
        have = set(arrays[name])
        return max(kin, key=lambda old: len(have.intersection(elements(old.fields[name])[-4:])))

    def _parse(self, step: Step) -> _Parsed:
        """Parse the part of a request that is new. Raise ValueError if it is no JSON object."""
        segments = step.segments
        if not segments or not segments[0].lstrip().startswith(b"{"):
            raise ValueError("no JSON object")
        now = self._resumed(step, segments)
        fields = now.fields
        start = now.checkpoints[-1][0] if now.checkpoints else 0
        while start < len(segments):
            end, depth = start, 2 if start else 0
            while end == start or (depth != 2 and end < len(segments)):
                end += 1
                depth += self._depth(segments[end - 1]) if end < len(segments) else 0
            last = end == len(segments)
            for name, value in self._piece(segments[start:end], not start, last, step.http).items():
                if name == _CONTINUED and start:
                    _open(fields).extend(elements(value))
                else:
                    fields.pop(name, None)
                    fields[name] = value.copy() if isinstance(value, list) else value
            if last:
                break
            # After a changed start, such as a prompt with the time in it, known messages follow in bulk.
            items, rest = _open(fields), map(segments.__getitem__, range(end, len(segments) - 1))
            known = list(takewhile(bool, map(self._messages[step.http].get, rest)))
            start = end + len(known)
            now.checkpoints += zip(range(end, start + 1), repeat(len(fields)), count(len(items)))
            items += filter(None, known)
        return now

    def _resumed(self, step: Step, segments: list[bytes]) -> _Parsed:
        """As much as an earlier request that starts alike has already parsed."""
        checkpoints, fields, most = [], {}, 0
        for old in self._recent if len(segments) > 1 else ():
            shared = min(common_length(old.segments, segments), len(segments) - 1)
            if shared > most:
                most, fields = shared, old.fields
                checkpoints = old.checkpoints[
                    : bisect_right(old.checkpoints, shared, key=lambda checkpoint: checkpoint[0])
                ]
                if 2 * shared > len(segments):
                    break
        _, names, items = checkpoints[-1] if checkpoints else (0, 0, 0)
        fields = dict(islice(fields.items(), names))
        if fields:
            fields[next(reversed(fields))] = _open(fields)[:items]
        return _Parsed(step, segments, fields, checkpoints)

    def _depth(self, segment: bytes) -> int:
        if segment not in self._depths:
            bare = _STRING.sub(b"", segment)
            self._depths[segment] = sum(map(bare.count, b"[{")) - sum(map(bare.count, b"]}"))
        return self._depths[segment]

    def _piece(self, segments: list[bytes], first: bool, last: bool, http: bool) -> Fields:
        """A stretch from one array element to another, made a whole JSON object so that it parses alone."""
        key = (first, last, http, *segments)
        if (fields := self._pieces.get(key)) is None:
            text = b"".join([b"" if first else b'{"\\u0000":[{}', *segments, b"" if last else b"]}"])
            data = from_json(text) if http else from_codec(text)
            if not isinstance(data, dict):
                raise ValueError("no JSON object")
            fields = {}
            for name, value in data.items():
                if name == _CONTINUED and not first and isinstance(value, list):
                    fields[name] = list(map(self._item, value[1:]))
                elif isinstance(value, list) and value and isinstance(value[-1], dict):
                    fields[name] = list(map(self._item, value))
                else:
                    fields[name] = self._item(value)
            if not (first and last):
                self._pieces[key] = fields
            more = elements(fields.get(_CONTINUED))
            if len(segments) == len(fields) == len(more) == 1 and not (first or last):
                self._messages[http][segments[0]] = more[0]
        return fields

    def _item(self, value: Any) -> Item:
        text = as_json(value)
        return self._items.get(text) or self._items.setdefault(text, Item(value, text))


def elements(value: Item | list[Item] | None) -> list[Item]:
    return value if isinstance(value, list) else []


def left_out(request: ParsedRequest, name: str) -> list[Item]:
    """The items of an array in the earlier request that this one does not repeat."""
    old, gone, at = elements(request.before.get(name)), [], 0
    for run in request.runs.get(name, ()):
        if isinstance(run, range):
            gone += old[at : run.start]
            at = run.stop
    return gone + old[at:]


def _ends_alike(request: ParsedRequest, name: str) -> bool:
    length = len(elements(request.before[name]))
    return not length or any(
        isinstance(run, range) and run.stop == length for run in request.runs.get(name, ())
    )


def common_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def _open(fields: Fields) -> list[Item]:
    last = fields[next(reversed(fields))] if fields else None
    if not isinstance(last, list):
        raise ValueError("a cut outside an array of objects")
    return last


def _runs(old: list[Item], new: list[Item]) -> list[range | Item]:
    """Each old item is used once and in order, so a message that is said again counts as new."""
    runs: list[range | Item] = []
    known: set[Item] | None = None
    at = after = 0
    while at < len(new):
        item, first = new[at], after
        if after < len(old) and old[after] is not item:
            known = set(old[after:]) if known is None else known
            try:
                first = old.index(item, after) if item in known else len(old)
            except ValueError:
                known.discard(item)
                first = len(old)
        if first < len(old):
            length = common_length(old[first:], new[at:])
            runs.append(range(first, first + length))
            at, after = at + length, first + length
        else:
            runs.append(item)
            at += 1
    return runs
