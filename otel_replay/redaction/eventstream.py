"""AWS's binary event streams, whose frames carry their own lengths and checksums."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Callable
from zlib import crc32

from otel_replay.redaction.syntax import Edit

_PRELUDE = struct.Struct(">III")  # The frame's length, its headers' length, and the CRC of those two.
_WRAPPED = re.compile(rb'\{"bytes":"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"')


def is_event_stream(body: bytes) -> bool:
    return len(body) >= 16 and body[0] == 0 and _PRELUDE.unpack_from(body)[2] == crc32(body[:8])


def edits(body: bytes, redact: Callable[[list[bytes]], list[bytes]]) -> list[Edit]:
    """Redact the payloads as one stream of lines, and frame again those that changed."""
    frames = []
    lines = []
    at = 0
    while at + _PRELUDE.size <= len(body):
        length, headers, _ = _PRELUDE.unpack_from(body, at)
        if length < headers + 16 or at + length > len(body):
            break
        start, end = at + _PRELUDE.size + headers, at + length - 4
        # Bedrock's InvokeModel wraps each of the model's own events in base64.
        wrapped = _WRAPPED.match(body, start, end)
        frames.append((at, start, end, wrapped))
        lines.append((base64.b64decode(wrapped[1]) if wrapped else body[start:end]) + b"\n")
        at += length
    lines.append(body[at:])
    redacted = redact(lines)
    if redacted is lines:
        return []
    found = []
    for (first, start, end, wrapped), old, new in zip(frames, lines, redacted, strict=False):
        if new != old:
            payload = new.removesuffix(b"\n")
            if wrapped:
                payload = (
                    body[start : wrapped.start(1)] + base64.b64encode(payload) + body[wrapped.end(1) : end]
                )
            found.append((first, end + 4, _frame(body[first + _PRELUDE.size : start], payload)))
    if at < len(body) and (redacted[-1] != lines[-1] or found):
        # No client can read a frame that was cut short, and it may hold the rest of a secret.
        kept = min(len(body), at + _PRELUDE.size)
        found.append((kept, len(body), bytes(len(body) - kept)))
    return found


def _frame(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = lengths + crc32(lengths).to_bytes(4) + headers + payload
    return frame + crc32(frame).to_bytes(4)
