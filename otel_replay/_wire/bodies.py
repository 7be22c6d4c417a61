"""Request bodies stored as what they add to earlier ones.

A body is a list of segments. JSON is cut only between the elements of an array, so a message keeps
its segment from turn to turn and no secret lies across a cut. A recipe lists, in order, the sizes
of new segments and `[step, first, count]` for runs of an earlier body's segments.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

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
    brace = body.find(b"}", start) if body[0] in b"{[" else -1  # far quicker than the pattern's own search
    found = _CUT.search(body, brace) if brace >= 0 else None
    return found.end() if found else len(body)


class _Earlier:
    """An earlier request and its segments, which a later one may refer to."""

    __slots__ = ("body", "ends", "grown", "hashes", "reused", "step")

    def __init__(self, step: int, body: bytes) -> None:
        self.step = step
        self.body = body
        self.hashes: list[int] = []
        self.ends = [0]  # and then where each segment ends
        self.grown = 0  # segments up to the last new message, where the next request most often differs
        self.reused = 0  # bytes, by the request that is being added

    def run_from(self, first: int, body: bytes, start: int) -> int:
        """The segment up to which `body`, at `start`, repeats those from `first` on."""
        ends, view = self.ends, memoryview(self.body)
        shift, low, high = start - ends[first], first, len(ends) - 1
        guess = self.grown if self.grown > first else high
        while low < high:
            if body.startswith(view[ends[low] : ends[guess]], ends[low] + shift):
                low = guess
            else:
                high = guess - 1
            guess = low + 1 if low == self.grown else (low + high + 1) // 2
        # The run must end where this body is cut too, or its redaction would not carry over.
        end = ends[low] + shift
        return low - 1 if low > first and end < len(body) and not _CUT.match(body, end - 1) else low


class History:
    """The latest request of each of a run's conversations, unredacted, to compare the next with."""

    def __init__(self) -> None:
        self._earlier: list[_Earlier] = []

    def add(self, step: int, body: bytes) -> list[bytes | list[int]]:
        """`body` as new segments and references."""
        size = len(body)
        if size < _SMALL:
            return list(segments(body)) if _CUT.search(body) else [body]
        items: list[bytes | list[int]] = []
        now = _Earlier(step, body)
        indexes: dict[int, dict[int, int]] = {}
        start = 0
        run = self._continued(body)
        while start < size:
            if run is None:
                end = _segment_end(body, start)
                segment = body[start:end]
                digest = hash(segment)
                run = self._longest_run(digest, body, start, indexes if len(items) > 8 else None)
            if run is None:
                items.append(segment)
                now.hashes.append(digest)
                now.ends.append(end)
                if end < size:
                    now.grown = len(now.hashes)
            else:
                (earlier, first, last), run = run, None
                items.append([earlier.step, first, last - first])
                now.hashes += earlier.hashes[first:last]
                ends, shift = earlier.ends[first + 1 : last + 1], start - earlier.ends[first]
                now.ends += [each + shift for each in ends] if shift else ends
                end = now.ends[-1]
                earlier.reused += end - start
            start = end
        # A request that lives on in this one, but for a closing segment or a trimmed turn, is done with.
        kept, room = [now], _REMEMBERED_BYTES
        for earlier in self._earlier[: _CONVERSATIONS - 1]:
            if 10 * earlier.reused < 9 * len(earlier.body) and (room := room - len(earlier.body)) >= 0:
                earlier.reused = 0
                kept.append(earlier)
        self._earlier = kept
        return items

    def _continued(self, body: bytes) -> tuple[_Earlier, int, int] | None:
        """The latest request's opening, if that is most of `body`."""
        for latest in self._earlier[:1]:
            last = latest.run_from(0, body, 0)
            if 2 * latest.ends[last] > len(body):
                return latest, 0, last
        return None

    def _longest_run(
        self, digest: int, body: bytes, start: int, indexes: dict[int, dict[int, int]] | None
    ) -> tuple[_Earlier, int, int] | None:
        """Return the earlier request, and the segments of it, that `body` repeats most of at `start`."""
        best, longest = None, 31
        for earlier in self._earlier:
            if indexes is None:  # a scan is quicker than an index, until there are many segments to look up
                first = earlier.hashes.index(digest) if digest in earlier.hashes else None
            else:
                if earlier.step not in indexes:
                    indexes[earlier.step] = {h: n for n, h in reversed(list(enumerate(earlier.hashes)))}
                first = indexes[earlier.step].get(digest)
            if first is not None:
                last = earlier.run_from(first, body, start)
                if (size := earlier.ends[last] - earlier.ends[first]) > longest:
                    best, longest = (earlier, first, last), size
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
        """Keep how a step's request is put together, once its references and its size are checked."""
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
