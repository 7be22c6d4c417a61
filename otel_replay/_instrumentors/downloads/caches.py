"""What the libraries with a download cache share."""

from __future__ import annotations

from typing import NoReturn

from otel_replay._boundary import Scope, callsite, current
from otel_replay.errors import Refused

KIND = "download"  # of their inputs


def keeping_house() -> Scope | None:
    """Return the current scope, if a download in it is housekeeping.

    It is not in a step that runs live, nor on an older tape, which may hold it as a step.
    """
    scope = current()
    return scope if scope and not scope.live and scope.session.has_inputs("downloads") else None


def refuse(scope: Scope, action: str, reason: str, cure: str) -> NoReturn:
    """End a replay that needs what this machine's cache lacks. `reason` and `cure` are sentences."""
    site = callsite.call_site()
    message = f"Replay refused to {action}{f'   ({site})' if site else ''}\n  {reason}\n{cure}"
    scope.session.abort(Refused(message))
