"""AWS's binary event streams. A frame is two lengths, a checksum, headers, a payload and a checksum."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and the CRC of those two
# Bedrock's InvokeModel wraps each of the model's own events in base64.
_WRAPPED = re.compile(rb'(\{"bytes": ?")((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"')

PRELUDE_SIZE = _PRELUDE.size


class Frame(NamedTuple):
    """One message of a stream, which lies from `start` to `end` of the body."""

    start: int
    end: int
    headers: bytes
    payload: bytes

    @property
    def event(self) -> bytes:
        """The payload, or the event that it wraps."""
        wrapped = _WRAPPED.match(self.payload)
        return base64.b64decode(wrapped[2]) if wrapped else self.payload

    def holding(self, event: bytes) -> bytes:
        """Return the bytes of this frame with `event` in place of its own, and new checksums."""
        if wrapped := _WRAPPED.match(self.payload):
            event = wrapped[1] + base64.b64encode(event) + self.payload[wrapped.end(2) :]
        lengths = struct.pack(">II", len(self.headers) + len(event) + 16, len(self.headers))
        frame = lengths + crc32(lengths).to_bytes(4) + self.headers + event
        return frame + crc32(frame).to_bytes(4)


def is_framed(body: bytes) -> bool:
    """Whether a body begins with a frame whose lengths pass their checksum."""
    return len(body) >= 16 and body[0] == 0 and _PRELUDE.unpack_from(body)[2] == crc32(body[:8])


def frames(body: bytes) -> Iterator[Frame]:
    """Yield the frames of a body, up to the first that is not whole."""
    at = 0
    while at + PRELUDE_SIZE <= len(body):
        length, headers, _ = _PRELUDE.unpack_from(body, at)
        if length < headers + 16 or at + length > len(body):
            return
        payload = at + PRELUDE_SIZE + headers
        yield Frame(at, at + length, body[at + PRELUDE_SIZE : payload], body[payload : at + length - 4])
        at += length
