"""The environment variables that sources read."""

from __future__ import annotations

import os
from contextlib import suppress

from otel_replay.errors import UsageError

SOURCE = "OTEL_REPLAY_SOURCE"
HEADERS = "OTEL_REPLAY_SOURCE_HEADERS"
TIMEOUT = "OTEL_REPLAY_SOURCE_TIMEOUT"
WAIT = "OTEL_REPLAY_SOURCE_WAIT"


def seconds(name: str, default: float) -> float:
    text = os.environ.get(name) or default
    with suppress(ValueError):
        if 0 <= float(text) <= 86_400:
            return float(text)
    raise UsageError(f"{name} must be a number of seconds from 0 to 86400, not {text!r}.")
