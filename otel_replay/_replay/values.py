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
from otel_replay._data.text import counted
from otel_replay.tape import Reads, Tape

T = TypeVar("T")


class _Queue:
    """The recorded values of one reader, and how many of them have been handed out."""

    __slots__ = ("reads", "taken", "used")

    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.used = 0
        self.taken = False  # by a reader


class Values:
    """Hands out a tape's values. A function that was renamed or moved still gets its own."""

    def __init__(self, tape: Tape, reads: Iterable[Reads]) -> None:
        self._seed = tape.trace_id
        self._recorded = {(r.kind, r.task, r.reader): _Queue(r) for r in reads}
        self._by_task: defaultdict[tuple[str, str], list[_Queue]] = defaultdict(list)
        for (kind, task, _), queue in self._recorded.items():
            self._by_task[kind, task].append(queue)
        self._readers = {reader for _, _, reader in self._recorded}
        self._queues: dict[tuple[str, str, str], _Queue | None] = {}
        self._successors: dict[str, str] = {}  # a function of today, and the recorded one that it replaces
        self._functions: dict[str, dict[str, int]] = {}
        self._generators: dict[tuple[str, str, str], random.Random] = {}
        self._last: dict[tuple[str, str], Any] = {}
        self._start = {"clock": tape.start_ns}
        self._stood_in: Counter[str] = Counter()
        self._lock = threading.RLock()

    def take(self, kind: str, task: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        """Return the reader's next recorded value, or a repeatable stand-in if it has none left."""
        key = kind, task, reader.name
        with self._lock:
            queue = self._queues[key] if key in self._queues else self._assign(key, reader)
            value: T
            if queue and queue.used < len(queue.reads.values):
                value = queue.reads.values[queue.used]
                queue.used += 1
                if type(value) is type(actual) or actual is None or value is None:
                    self._last[kind, task] = value
                    return value
            self._stood_in[reader.name] += 1
            with untracked():
                if key not in self._generators:
                    self._generators[key] = random.Random(repr((self._seed, key)))
                value = stand_in(self._generators[key], self._last.get((kind, task), self._start.get(kind)))
            self._last[kind, task] = value
            return value

    def departures(self) -> list[str]:
        """Return the reasons why the values were not exactly those of the recording."""
        unused: Counter[str] = Counter()
        for queue in self._recorded.values():
            unused[queue.reads.reader] += len(queue.reads.values) - queue.used
        found = [f"{new} was given the values of {old}" for new, old in self._successors.items()]
        if self._stood_in:
            found.append(f"{_tally(self._stood_in)} had no recorded value and got a stand-in")
        if unused.total():
            found.append(f"{_tally(+unused)} went unused")
        return found

    def _assign(self, key: tuple[str, str, str], reader: Origin) -> _Queue | None:
        """Choose the queue of a reader at its first read: its own, or that of a function that it replaces."""
        kind, task, name = key
        queue = self._recorded.get((kind, task, self._successors.get(name, name)))
        if queue is None and name not in self._readers and name not in self._successors:
            with untracked():
                queue = self._orphan(self._by_task.get((kind, task), []), reader)
            if queue:
                self._successors[name] = queue.reads.reader
        if queue:
            queue.taken = True
        self._queues[key] = queue
        return queue

    def _orphan(self, queues: list[_Queue], reader: Origin) -> _Queue | None:
        """The values of the vanished function whose place `reader` has taken, if only one can be that."""
        waiting = [queue for queue in queues if not queue.taken]
        replaced = set(self._successors.values())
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
