"""Redacts one of AWS's binary event streams, whose frames carry their own lengths and checksums."""

from __future__ import annotations

from collections.abc import Callable

from otel_replay._data.aws_events import PRELUDE_SIZE, frames
from otel_replay._redaction.syntax import Edit


def edits(body: bytes, redact: Callable[[list[bytes]], list[bytes]]) -> list[Edit]:
    """Redact the events as one stream of lines, and frame again those that changed."""
    whole = list(frames(body))
    at = whole[-1].end if whole else 0
    lines = [*(frame.event + b"\n" for frame in whole), body[at:]]
    redacted = redact(lines)
    if redacted is lines:
        return []
    found = [
        (frame.start, frame.end, frame.holding(new.removesuffix(b"\n")))
        for frame, old, new in zip(whole, lines, redacted, strict=False)
        if new != old
    ]
    if at < len(body) and (redacted[-1] != lines[-1] or found):
        # No client can read a frame that was cut short, and it may hold the rest of a secret.
        kept = min(len(body), at + PRELUDE_SIZE)
        found.append((kept, len(body), bytes(len(body) - kept)))
    return found
