"""The corners of a covered library that no tape holds: a gap in a recording, and the end of a replay."""

from __future__ import annotations

from typing import NoReturn

from otel_replay._boundary import callsite, current, note_gap, replaying
from otel_replay._boundary.gaps import record_again
from otel_replay.errors import Refused


def reach(what: str) -> None:
    """Say that the program is about to use `what`. A replay is refused, and a recording notes the gap."""
    if replaying():
        refuse(what)
    note_gap(f"a replay can't reproduce {what}")


def refuse(what: str) -> NoReturn:
    """Raise `Refused` for `what`, ending the replay if there is one, rather than answer it wrongly."""
    site = callsite.call_site()
    error = Refused(f"Replay can't reproduce {what}{f'   ({site})' if site else ''}\n{record_again()}")
    if (scope := current()) and scope.session.replaying:
        scope.session.abort(error)
    raise error
