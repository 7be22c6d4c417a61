"""One stretch of a start-up: all that came before the first run, or one round of a background task."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

import zstandard

from otel_replay import _wire as wire
from otel_replay._boundary import Call
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.gaps import Gap
from otel_replay._data.http import Head
from otel_replay._record.scrub import Scrubber, redacted_input
from otel_replay._redaction import Redactor, Rules
from otel_replay.tape import Input, Reads, Step, Tape

MOST_BYTES = 256 << 10  # of one stretch, compressed
MOST_STEPS = 1000
_MOST_RAW_BYTES = 8 << 20
_MOST_ITEMS = 20_000
_LARGE = 16 << 10  # an item of this size is tried alone, so that it can't crowd out all that follows

TOO_LARGE = Gap(
    f"the start-up is over {MOST_BYTES >> 10} KiB compressed or {MOST_STEPS:,} steps, so part is not kept",
    "",
    "Load the bulk of it in a function marked @otel_replay.tool that the runs call.",
)

_numbers = itertools.count()


class Value(NamedTuple):
    """A read of the clock, an id or chance."""

    kind: str
    task: str
    reader: Origin
    value: Any


class Finished(NamedTuple):
    """A step that has ended, and its call. Neither is redacted."""

    step: Step
    call: Call


class Noted(NamedTuple):
    """One of the session's notes."""

    name: str
    content: bytes


class Packed(NamedTuple):
    """A stretch as a run's tape holds it, and the redactor that knows its secrets."""

    stored: bytes
    redactor: Redactor


Item = Value | Finished | Noted | Input | str  # the last is a gap


class Stretch:
    """What happened in one stretch, in order. Items are only ever added, and are redacted when packed.

    A round has the `place` of its task, and `wakes` says that it began as a timed wait ran out there.
    """

    def __init__(self, place: str = "", wakes: bool = False) -> None:
        self.place, self.wakes = place, wakes
        self.number = next(_numbers)
        self.items: list[Item] = []
        self.shape: list[object] = []  # what it asked and how that went. A later round like it replaces it.
        self.sites: set[str] = set()
        # A result takes effect once its task goes on, and a loop shows that by its next call or wait.
        self.is_looping = False
        self.in_effect = 0  # how many items are known to have done so
        self.added_at = 0.0
        self.size = self._steps = 0
        self._overflowed = False
        self._packed: dict[tuple[int, int], Packed] = {}

    def add(self, item: Item) -> bool:
        """Add an item if there is room, or else a gap that says so. Return whether either was added."""
        if isinstance(item, str) and item in self.shape:
            return False
        size = _size(item)
        is_full = self._steps >= MOST_STEPS or len(self.items) >= _MOST_ITEMS
        if is_full or self.size + size > _MOST_RAW_BYTES:
            if self._overflowed:
                return False
            self._overflowed, item, size = True, TOO_LARGE, 0
        self.size += size
        self.added_at = perf_counter()
        self.items.append(item)
        if isinstance(item, Finished):
            self._steps += 1
            self.sites.add(item.step.site)
            self.shape.append(_shape(item))
        elif isinstance(item, Input | str):
            self.shape.append((item.kind, item.name) if isinstance(item, Input) else item)
        return True

    def packed(self, start: int, stop: int, rules: Rules, earlier: Redactor | None = None) -> Packed:
        """Return those items as a tape of their own, without the secrets that `earlier` has learned.

        The work is done once, for the first run that asks.
        """
        if (packed := self._packed.get((start, stop))) is None:
            if len(self._packed) > 3:
                self._packed.clear()
            redactor = Redactor(rules)
            if earlier:
                redactor.inherit(earlier)
            stored = self._pack(self.items[start:stop], self.wakes and not start, redactor)
            packed = self._packed[start, stop] = Packed(stored, redactor)
        return packed

    def _pack(self, items: list[Item], wakes: bool, redactor: Redactor) -> bytes:
        scrubber = Scrubber(redactor)
        start_ns = min((item.step.start_ns for item in items if isinstance(item, Finished)), default=0)
        header = Tape("", "", self.place, start_ns=start_ns, entry="wakes" if wakes else "")
        writer, packed, room = wire.Writer(header, redactor.data), [], MOST_BYTES
        numbers, is_cut = itertools.count(1), False
        for item in items:  # a credential is removed even from what came before its first use
            if isinstance(item, Finished):
                redactor.learn_headers(item.call.headers)
        for batch in _batches(items):
            last = batch[-1]
            if room < 0 or (_size(last) > _LARGE and _compressed_size(last) > room):
                batch.pop()
                is_cut = True
            if room >= 0:
                packed.append(_write(batch, next(numbers), scrubber, writer))
                room -= len(packed[-1])
        if is_cut or not packed:
            packed.append(writer.pack(wire.Event(gaps=[str(TOO_LARGE)] * is_cut)))
        for found in [*items, *[TOO_LARGE] * is_cut]:
            if isinstance(found, Gap):
                found.warn()
        return wire.nest(packed)


def _batches(items: list[Item]) -> Iterator[list[Item]]:
    """Cut items into those of one event each, which ends with a step or with something large."""
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += _size(item)
        if isinstance(item, Finished) or size > _LARGE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _write(batch: list[Item], number: int, scrubber: Scrubber, writer: wire.Writer) -> bytes:
    """Redact and compress one event. Its step, if it has one, gets that number."""
    event, redactor = wire.Event(), scrubber.redactor
    reads: dict[tuple[str, str, str], Reads] = {}
    for item in batch:
        if isinstance(item, Value):
            key = item.kind, item.task, item.reader.name
            if key not in reads:
                event.reads.append(reads.setdefault(key, Reads(*key, item.reader.shape, [])))
            reads[key].values.append(item.value)
        elif isinstance(item, Input):
            event.inputs.append(redacted_input(item, redactor))
        elif isinstance(item, Noted):
            event.notes[item.name] = redactor.data(item.content)
        elif isinstance(item, str):
            event.gaps.append(redactor.text(str(item)))
    if not (batch and isinstance(last := batch[-1], Finished)):
        return writer.pack(event)
    event.step = step = dataclasses.replace(last.step, number=number)
    call = dataclasses.replace(last.call)
    scrubber.request(step, call)
    return writer.pack(event, lambda: scrubber.result(step, call))


def _contents(item: Item) -> list[bytes]:
    if isinstance(item, Finished):
        return [item.call.body, item.step.changed, *item.step.parts]
    return [item.content] if isinstance(item, Input | Noted) else []


def _size(item: Item) -> int:
    return 16 + sum(map(len, _contents(item)))


def _compressed_size(item: Item) -> int:
    return len(zstandard.compress(b"".join(_contents(item)), 1))


def _shape(item: Finished) -> object:
    step, call = item
    status = Head.loads(step.parts[0]).status if step.http and step.parts else 0
    return call.kind, call.name, call.target, hash(call.body), step.ending, status
