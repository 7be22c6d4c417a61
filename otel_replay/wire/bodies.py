"""Request bodies stored as what they add to earlier ones.

A body is a list of segments. JSON is cut only between the elements of an array, so a message keeps
its segment from turn to turn and no secret lies across a cut. A recipe lists, in order, the sizes
of new segments and `[step, first, count]` for runs of an earlier body's segments.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from otel_replay.errors import DamagedTape, LimitExceeded

MOST_BYTES = 128 << 20
MOST_SEGMENTS = 1_000_000
MOST_SEGMENTS_A_TAPE = 500_000_000
_CONVERSATIONS = 16
_REMEMBERED_BYTES = 32 << 20
_SMALL = 200  # less than a reference and its upkeep are worth

# A quote that a letter follows opens a string, so these braces are never inside one.
_CUT = re.compile(rb'\}(?=, ?\{"\w|\], ?"\w|\]\}\Z)')


def segments(body: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(body):
        end = _segment_end(body, start)
        yield body[start:end]
        start = end


def _segment_end(body: bytes, start: int) -> int:
    found = _CUT.search(body, start) if body[:1] in b"{[" else None
    return found.end() if found else len(body)


@dataclass(slots=True)
class _Earlier:
    step: int
    body: bytes
    hashes: list[int]
    sizes: list[int]

    def run_from(self, first: int, body: bytes, start: int) -> tuple[int, int]:
        """How many segments from `first` on, and how many bytes, `body` repeats at `start`."""
        begin = sum(self.sizes[:first])
        ends = [0, *accumulate(self.sizes[first:])]
        view = memoryview(self.body)[begin:]
        low, high = 0, len(ends) - 1
        guess = max(high - 1, 1)  # most often all but the closing segment
        while low < high:
            if body.startswith(view[ends[low] : ends[guess]], start + ends[low]):
                low = guess
            else:
                high = guess - 1
            guess = (low + high + 1) // 2
        # The run must end where this body is cut too, or its redaction would not carry over.
        end = start + ends[low]
        if low and end < len(body) and not _CUT.match(body, end - 1):
            low -= 1
        return low, ends[low]


class History:
    """The latest request of each of a run's conversations, unredacted, to compare the next with."""

    def __init__(self) -> None:
        self._earlier: list[_Earlier] = []

    def add(self, step: int, body: bytes) -> list[bytes | list[int]]:
        """`body` as new segments and references."""
        if len(body) < _SMALL:
            return list(segments(body)) if _CUT.search(body) else [body]
        items: list[bytes | list[int]] = []
        now = _Earlier(step, body, [], [])
        reused: dict[int, int] = {}
        indexes: dict[int, dict[int, int]] = {}
        start = 0
        while start < len(body):
            segment = body[start : _segment_end(body, start)]
            mark = hash(segment)
            best = self._longest_run(mark, body, start, indexes, len(items))
            if best is None:
                items.append(segment)
                now.hashes.append(mark)
                now.sizes.append(len(segment))
                start += len(segment)
            else:
                size, earlier, first, count = best
                items.append([earlier.step, first, count])
                now.hashes += earlier.hashes[first : first + count]
                now.sizes += earlier.sizes[first : first + count]
                reused[earlier.step] = reused.get(earlier.step, 0) + size
                start += size
        # A request that lives on in this one, but for a closing segment or a trimmed turn, is done with.
        kept, room = [now], _REMEMBERED_BYTES
        for earlier in self._earlier[: _CONVERSATIONS - 1]:
            if reused.get(earlier.step, 0) < 0.9 * len(earlier.body):
                room -= len(earlier.body)
                if room >= 0:
                    kept.append(earlier)
        self._earlier = kept
        return items

    def _longest_run(
        self, mark: int, body: bytes, start: int, indexes: dict[int, dict[int, int]], done: int
    ) -> tuple[int, _Earlier, int, int] | None:
        best = None
        for earlier in self._earlier:
            if done < 8:  # a scan is quicker than an index, until there are many segments to look up
                first = earlier.hashes.index(mark) if mark in earlier.hashes else None
            else:
                if earlier.step not in indexes:
                    indexes[earlier.step] = {h: n for n, h in reversed(list(enumerate(earlier.hashes)))}
                first = indexes[earlier.step].get(mark)
            if first is not None:
                count, size = earlier.run_from(first, body, start)
                if size >= 32 and (best is None or size > best[0]):
                    best = size, earlier, first, count
                    if 2 * size > len(body):
                        break
        return best


class Bodies:
    """A tape's requests, each rebuilt when asked for, so that memory grows only with new content."""

    def __init__(self) -> None:
        self._recipes: dict[int, list[bytes | tuple[int, int, int]]] = {}
        self._counts: dict[int, int] = {}
        self._total = 0
        self._recent: dict[int, list[bytes]] = {}

    def add(self, step: int, items: list[bytes | tuple[int, int, int]]) -> None:
        count = 0
        for item in items:
            if isinstance(item, bytes):
                count += 1
            elif min(item[1:]) < 0 or item[1] + item[2] > self._counts.get(item[0], -1):
                raise DamagedTape(f"Step {step} of the tape refers to a request that is not on it.")
            else:
                count += item[2]
        self._total += count
        if count > MOST_SEGMENTS or self._total > MOST_SEGMENTS_A_TAPE:
            raise LimitExceeded(f"The request of step {step} has more parts than any real one.")
        self._recipes[step], self._counts[step] = items, count

    def read(self, step: int) -> list[bytes]:
        parts = self._recent.get(step) or self._segments(step)
        if sum(map(len, parts)) > MOST_BYTES:
            raise LimitExceeded(f"The request of step {step} is larger than {MOST_BYTES >> 20} MiB.")
        return parts

    def _segments(self, step: int) -> list[bytes]:
        bases = self._bases(step)
        if not bases:
            return self._recipes[step]  # type: ignore[return-value]
        known = self._recent if bases <= self._recent.keys() else self._ancestors(step)
        parts = self._assemble(step, known)
        self._recent = dict([*self._recent.items(), (step, parts)][-2 * _CONVERSATIONS :])
        return parts

    def _assemble(self, step: int, known: dict[int, list[bytes]]) -> list[bytes]:
        parts: list[bytes] = []
        for item in self._recipes[step]:
            if isinstance(item, bytes):
                parts.append(item)
            else:
                parts += known[item[0]][item[1] : item[1] + item[2]]
        return parts

    def _ancestors(self, step: int) -> dict[int, list[bytes]]:
        """The requests that `step` refers to, built oldest first and let go once nothing needs them."""
        known = dict(self._recent)
        users: dict[int, int] = {}
        wanted = [step]
        while wanted:
            for base in self._bases(wanted.pop()):
                if base not in users and base not in known:
                    wanted.append(base)
                users[base] = users.get(base, 0) + 1
        for number in [n for n in self._recipes if n in users and n not in known]:
            known[number] = self._assemble(number, known)
            for base in self._bases(number):
                users[base] -= 1
                if not users[base]:
                    del known[base]
            if sum(map(len, known.values())) > 16 * MOST_SEGMENTS:
                raise LimitExceeded(f"The request of step {step} refers to more than any real one.")
        return known

    def _bases(self, step: int) -> set[int]:
        return {item[0] for item in self._recipes[step] if not isinstance(item, bytes)}
