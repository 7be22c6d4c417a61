"""Stops a replay in the corners of a covered library that are not on the tape."""

from __future__ import annotations

from typing import NoReturn

from otel_replay._boundary import current
from otel_replay.errors import Refused


def refuse(what: str) -> NoReturn:
    """Raise `Refused` for `what`, ending the replay if there is one, rather than answer it wrongly."""
    error = Refused(
        f"Replay can't reproduce {what}.\n"
        "Mark the function that does this with @otel_replay.tool and record again."
    )
    if (scope := current()) and scope.session.replaying:
        scope.session.abort(error)
    raise error
