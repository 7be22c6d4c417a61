"""How an HTTP response lies on the tape: a head, then the body's chunks exactly as they came."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import orjson

from otel_replay.errors import DamagedTape, LimitExceeded

MOST_DECODED = 256 << 20


@dataclass(slots=True)
class Head:
    """A response's status line and headers, the latter as Latin-1 text."""

    status: int
    headers: list[tuple[str, str]]
    reason: str = ""
    version: str = "HTTP/1.1"

    def dumps(self) -> bytes:
        return orjson.dumps((self.status, self.headers, self.reason, self.version))

    @classmethod
    def loads(cls, data: bytes) -> Head:
        try:
            status, headers, reason, version = orjson.loads(data)
            return cls(int(status), [(str(k), str(v)) for k, v in headers], str(reason), str(version))
        except (ValueError, TypeError) as error:
            raise DamagedTape("The tape holds a response whose head cannot be read.") from error

    def get(self, name: str) -> str:
        return header(self.headers, name)

    @property
    def raw(self) -> list[tuple[bytes, bytes]]:
        return [
            (key.encode("latin-1", "replace"), value.encode("latin-1", "replace"))
            for key, value in self.headers
        ]

    def decode(self, chunks: Sequence[bytes]) -> bytes:
        """The body that follows this head, or its bytes as they came if they are not in its encoding."""
        try:
            return b"".join(decoded(self.get("content-encoding"), chunks))
        except ValueError:
            return b"".join(chunks)


def header(headers: Iterable[tuple[str, str]], name: str) -> str:
    """The first header of that lower-case name, or ""."""
    for key, value in headers:
        if key.lower() == name:
            return value
    return ""


def decoded(encoding: str, chunks: Sequence[bytes]) -> list[bytes]:
    """Undo a Content-Encoding, chunk for chunk. Raises ValueError for data that is not in it."""
    result = list(chunks)
    for name in reversed(encoding.lower().replace(" ", "").split(",")):
        if name in ("gzip", "x-gzip", "deflate", "zstd", "br") and any(result):
            result = _inflate(name, result)
    return result


def body(parts: Sequence[bytes]) -> bytes:
    """The decoded body of a step's response."""
    return Head.loads(parts[0]).decode(parts[1:]) if parts else b""


def _inflate(name: str, chunks: list[bytes]) -> list[bytes]:
    result, size = [], 0
    try:
        feed = _decoder(name, b"".join(chunks[:2]))
        for chunk in chunks:
            pieces = []
            for start in range(0, len(chunk), 1024):  # a little at a time, so that a bomb is noticed early
                pieces.append(feed(chunk[start : start + 1024]))
                size += len(pieces[-1])
                if size > MOST_DECODED:
                    raise LimitExceeded(f"A response inflates to more than {MOST_DECODED >> 20} MiB.")
            result.append(b"".join(pieces))
    except LimitExceeded:
        raise
    except Exception as error:  # each library has its own
        raise ValueError(f"The body is not valid {name}.") from error
    return result


def _decoder(name: str, start: bytes) -> Callable[[bytes], bytes]:
    if name == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    if name == "br":
        import importlib

        return importlib.import_module("brotli").Decompressor().process  # type: ignore[no-any-return]
    bare = name == "deflate" and int.from_bytes(start[:2]) % 31 != 0  # servers send it both ways
    return zlib.decompressobj(-15 if bare else 47).decompress
