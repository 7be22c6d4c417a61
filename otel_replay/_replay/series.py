"""Takes a script that makes several runs to the one being replayed."""

from __future__ import annotations

import re
from collections.abc import Callable

from otel_replay._boundary import untracked
from otel_replay._replay.session import Replay
from otel_replay.errors import OtelReplayError, TraceNotFound

_RUN = re.compile(r"[0-9a-f]{32}:[0-9a-f]{16}")  # and nothing else: a trace must not pick a path


class Series:
    def __init__(self, replay: Replay, open_replay: Callable[[str], Replay]) -> None:
        self._replay = replay
        self._open = open_replay
        listed = replay.tape.notes.get("earlier", b"").decode(errors="replace")
        self._earlier: list[str] | None = _RUN.findall(listed) if listed != "null" else None

    def next(self) -> Replay | None:
        """The replay for the block that the script now opens, if that is an earlier run."""
        replay = self._replay
        if self._earlier == []:
            return None
        try:
            if self._earlier is None:
                raise TraceNotFound("There are too many of them.")
            with untracked():
                earlier = self._open(self._earlier.pop(0))
        except OtelReplayError as error:
            replay.abort(
                TraceNotFound(
                    f"The script made other runs before this one, and they can't be replayed. {error}\n"
                    "Name a command that makes this run alone: otel-replay replay TRACE -- COMMAND"
                )
            )

        def ended() -> None:
            earlier.close()
            if earlier.error:
                replay.abort(earlier.error)
            if not earlier.report.exact:
                replay.mark_inexact(f"the script's earlier run {earlier.trace_id} did not replay exactly")

        earlier.on_end = ended
        return earlier
