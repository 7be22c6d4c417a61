"""Files that others add to while the run has them open, as a log does that the program tails."""

from __future__ import annotations

from _io import FileIO
from functools import partial
from typing import Any

from otel_replay._boundary import current, failsafe, untracked
from otel_replay._instrumentors.files import contents, foreign
from otel_replay._instrumentors.files.answers import Answer, Question
from otel_replay._instrumentors.files.finalising import Lasting
from otel_replay._instrumentors.files.findings import Look
from otel_replay._instrumentors.files.opening import raw_of
from otel_replay._redaction import has_placeholder

_METHODS = ("read", "readall", "readinto", "seek")


def follow(seen: Look, file: Any, size: int, copy: str) -> None:
    """Follow a buffered file whose first `size` bytes are on the tape. On replay its path is `copy`."""
    recorded, raw = seen.findings.recorded, raw_of(file)
    if raw is not file and (recorded is None or (copy and recorded.series(Question.MORE, seen.name))):
        tail = _Tail(seen, raw, size, copy)
        vars(raw).update(
            {name: partial(tail.call, getattr(FileIO, name)) for name in _METHODS}, close=tail.close
        )


class _Tail(Lasting):
    """Counts the calls that come to the end of what is known of a file, and notes what each finds beyond it.

    A buffer looks up the methods of the `FileIO` beneath it by name, so attributes of that are enough.
    """

    _attributes = (*_METHODS, "close")

    def __init__(self, seen: Look, raw: Any, size: int, copy: str) -> None:
        self._seen, self._raw, self._size, self._copy = seen, raw, size, copy
        self._opening = f"{seen.writes}.{seen.asked}"
        self._ends = 0

    def call(self, method: Any, *args: Any) -> Any:
        raw = self._raw
        start = raw.tell() if self._copy else 0
        result = method(raw, *args)
        if not (self.is_finalizing() or self._seen.scope.session.ended):
            with failsafe("what was added to an open file", self._seen.scope.session):
                if (
                    raw.tell() >= self._size
                    and not ((scope := current()) and scope.root)
                    and self._at_end(raw)
                ):
                    FileIO.seek(raw, start)
                    return method(raw, *args)
        return result

    def close(self) -> None:
        for name in self._attributes:
            self._raw.__dict__.pop(name, None)
        self._raw.close()

    def _at_end(self, raw: Any) -> bool:
        """Note what has been added. On replay add it, and return True if the call is to be made again."""
        self._ends += 1
        if not self._copy and raw.tell() == self._size:
            return False
        seen, place = self._seen, f"{self._opening}.{self._ends}"
        findings, session = seen.findings, seen.scope.session
        with untracked():
            if findings.recorded is None:
                count = raw.tell() - self._size
                if not findings.is_on or count > min(findings.room, contents.LARGEST_COPY):
                    session.mark_inexact(f"{seen.name} grew by more than a tape holds while it was open")
                    self._size += count
                    return False
                more = contents.read_at(raw.fileno(), self._size, count)
            else:
                answer = findings.recorded.additions.get((seen.name, place))
                more = (answer and answer.content) or b""
                if has_placeholder(more):
                    session.mark_inexact(f"what was added to {seen.name} holds a placeholder for a secret")
                if more:
                    foreign.note(session, seen.name, more)
                    with open(self._copy, "ab") as file:
                        file.write(more)
            if more:
                self._size += len(more)
                added = Answer(text=place, content=more)
                findings.keep(seen.scope, f"{Question.MORE} {seen.name}", added)
        return bool(more and self._copy)
