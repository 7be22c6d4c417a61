"""Serves a tape's clock reads, ids and random draws to the functions that read them."""

from __future__ import annotations

import random
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from otel_replay._boundary import StandIn, callsite, untracked
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.values import is_optional
from otel_replay._data.text import counted
from otel_replay.tape import Reads, Tape

T = TypeVar("T")

_MISSING: Any = object()
_CLOCKS = (":clock", ":monotonic", ":monotonic_ns", ":perf_counter", ":perf_counter_ns")
# A cache may hold entries from before the run, and this clock starts anew with each boot. So a cache is
# told the time that has passed in the recording, counted from this machine's reading.
_CACHE_CLOCK = "cachetools:monotonic"


class _Queue:
    """The recorded values of one reader, and how many of them have been handed out."""

    __slots__ = ("reads", "taken", "used")

    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.used = 0
        self.taken = False  # by a reader


class Values:
    """Hands out a tape's values, and keeps count of the reads that did not get a recorded one."""

    def __init__(self, tape: Tape, reads: Iterable[Reads]) -> None:
        reads = list(reads)
        self._seed = tape.trace_id
        self._required = _Queues(each for each in reads if not is_optional(each.kind))
        self._optional = _Queues(each for each in reads if is_optional(each.kind))
        self._generators: dict[tuple[str, str, str], random.Random] = {}
        self._last: dict[tuple[str, str], Any] = {}
        self._start = {"clock": tape.start_ns}
        self._stood_in: Counter[str] = Counter()
        self._leads: dict[str, Any] = {}  # by kind: how far an optional clock is ahead of the real one
        self._cache_shift: float | None = None
        self._lock = threading.RLock()

    def take(self, kind: str, task: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        """Return the reader's next recorded value, or a repeatable stand-in if it has none left."""
        value: T
        with self._lock:
            if is_optional(kind):
                value = self._take_optional(kind, task, reader, actual)
                return value
            value = self._required.next(kind, task, reader, actual)
            if value is _MISSING:
                key = kind, task, reader.name
                self._stood_in[reader.name] += 1
                with untracked():
                    if key not in self._generators:
                        self._generators[key] = random.Random(repr((self._seed, key)))
                    last = self._last.get((kind, task), self._start.get(kind))
                    value = stand_in(self._generators[key], last)
            self._last[kind, task] = value
            return value

    def _take_optional(self, kind: str, task: str, reader: Origin, actual: Any) -> Any:
        """Where the tape has no more, a clock runs on from its last value, so that deadlines still come."""
        value = self._optional.next(kind, task, reader, actual)
        if not kind.endswith(_CLOCKS):
            return actual if value is _MISSING else value
        if value is _MISSING or value is None:
            return actual + self._leads.get(kind, 0)
        if kind == _CACHE_CLOCK:
            if self._cache_shift is None:
                self._cache_shift = actual + self._leads.get(kind, 0) - value
            value += self._cache_shift
        self._leads[kind] = value - actual
        return value

    def departures(self) -> list[str]:
        """Return the reasons why the values were not those of the recording."""
        found = [f"{new} was given the values of {old}" for new, old in self._required.successors.items()]
        if self._stood_in:
            found.append(f"{_tally(self._stood_in)} had no recorded value and got a stand-in")
        if unused := self._required.unused():
            found.append(f"{_tally(unused)} went unused")
        return found


class _Queues:
    """Finds each reader's recorded values. A function that was renamed or moved still gets its own."""

    def __init__(self, reads: Iterable[Reads]) -> None:
        self._recorded = {(r.kind, r.task, r.reader): _Queue(r) for r in reads}
        self._by_task: defaultdict[tuple[str, str], list[_Queue]] = defaultdict(list)
        for (kind, task, _), queue in self._recorded.items():
            self._by_task[kind, task].append(queue)
        self._readers = {reader for _, _, reader in self._recorded}
        self._queues: dict[tuple[str, str, str], _Queue | None] = {}
        self.successors: dict[str, str] = {}  # a function of today, and the recorded one that it replaces
        self._functions: dict[str, dict[str, int]] = {}

    def next(self, kind: str, task: str, reader: Origin, actual: object) -> Any:
        """Use up the reader's next value and return it, or `_MISSING` if there is none like `actual`."""
        key = kind, task, reader.name
        queue = self._queues[key] if key in self._queues else self._assign(key, reader)
        if queue is None or queue.used == len(queue.reads.values):
            return _MISSING
        value = queue.reads.values[queue.used]
        queue.used += 1
        return value if type(value) is type(actual) or actual is None or value is None else _MISSING

    def unused(self) -> Counter[str]:
        """Return how many values are left, for each reader that has any."""
        unused: Counter[str] = Counter()
        for queue in self._recorded.values():
            unused[queue.reads.reader] += len(queue.reads.values) - queue.used
        return +unused

    def _assign(self, key: tuple[str, str, str], reader: Origin) -> _Queue | None:
        """Choose the queue of a reader at its first read: its own, or that of a function that it replaces."""
        kind, task, name = key
        queue = self._recorded.get((kind, task, self.successors.get(name, name)))
        if queue is None and name not in self._readers and name not in self.successors:
            with untracked():
                queue = self._orphan(self._by_task.get((kind, task), []), reader)
            if queue:
                self.successors[name] = queue.reads.reader
        if queue:
            queue.taken = True
        self._queues[key] = queue
        return queue

    def _orphan(self, queues: list[_Queue], reader: Origin) -> _Queue | None:
        """The values of the vanished function whose place `reader` has taken, if only one can be that."""
        waiting = [queue for queue in queues if not queue.taken]
        replaced = set(self.successors.values())
        gone = [q for q in waiting if q.reads.reader not in replaced and not self._exists(q.reads.reader)]
        module, _, function = reader.name.partition(":")
        moved = [queue for queue in gone if queue.reads.reader.partition(":")[2] == function]
        renamed = [queue for queue in gone if queue.reads.shape == reader.shape]
        if moved or renamed:
            return (moved or renamed)[0]
        if not gone or (len(gone) > 1 and gone[0] is not waiting[0]):
            return None
        # It was edited too, and reads first in its place: unless it lives on under a third name.
        old = gone[0].reads
        for home in {module, old.reader.partition(":")[0]}:
            for name, shape in self._defined_in(home).items():
                if shape == old.shape and f"{home}:{name}" not in self._readers:
                    return None
        return gone[0]

    def _exists(self, reader: str) -> bool:
        module, _, function = reader.partition(":")
        return function in self._defined_in(module)

    def _defined_in(self, name: str) -> dict[str, int]:
        """The functions in a loaded module's source, however they are decorated or nested."""
        if name not in self._functions:
            main = sys.modules.get("__main__")
            is_main = main is not None and callsite.module_name(vars(main)) == name
            path = getattr(main if is_main else sys.modules.get(name), "__dict__", {}).get("__file__")
            try:
                codes = [compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)] if path else []
            except (OSError, SyntaxError, ValueError):
                codes = []
            for code in codes:
                codes += [const for const in code.co_consts if isinstance(const, CodeType)]
            self._functions[name] = {callsite.function_name(c): callsite.shape(c) for c in reversed(codes)}
        return self._functions[name]


def _tally(readers: Counter[str]) -> str:
    names = ", ".join(name for name, _ in readers.most_common(3)) + (", ..." if len(readers) > 3 else "")
    return f"{counted(readers.total(), 'read')} of the clock, an id or chance in {names}"
