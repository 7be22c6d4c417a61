"""Takes a script that makes several runs through the earlier ones, to the one being replayed."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Generic, TypeVar

from otel_replay._boundary import untracked
from otel_replay._replay.status import Status
from otel_replay.errors import OtelReplayError, TraceNotFound
from otel_replay.tape import Note

T = TypeVar("T")

_RUN = re.compile(r"[0-9a-f]{32}:[0-9a-f]{16}")  # and nothing else: a trace must not pick a path


class Series(Generic[T]):
    """The runs that a tape lists as earlier than its own. `open_replay` starts one, given its name."""

    def __init__(self, status: Status, open_replay: Callable[[str], T]) -> None:
        self._status = status
        self._open = open_replay
        listed = status.tape.notes.get(Note.EARLIER_RUNS, b"")
        self._too_many = listed == b"null"  # to be listed
        self._earlier: list[str] = _RUN.findall(listed.decode(errors="replace"))

    def next(self) -> T | None:
        """Return the replay of the next earlier run, or None if none is left. Abort if it can't be had."""
        if self._too_many:
            problem = "There are too many of them."
        elif not self._earlier:
            return None
        else:
            try:
                with untracked():
                    return self._open(self._earlier.pop(0))
            except OtelReplayError as error:
                problem = str(error)
        self._status.abort(
            TraceNotFound(
                f"The script made other runs before this one, and they can't be replayed. {problem}\n"
                "Name a command that makes this run alone: otel-replay replay TRACE -- COMMAND"
            )
        )
