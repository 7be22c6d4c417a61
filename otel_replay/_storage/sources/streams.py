"""From bytes to spans, a piece at a time: compression, framing, and skipping what can't hold a trace."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import orjson

from otel_replay._data.spans import Span
from otel_replay._storage.sources.names import TraceName
from otel_replay._storage.sources.shapes import UnknownShape, read_spans
from otel_replay.errors import LimitExceeded

Read = Callable[[int], bytes]

MB = 1 << 20
MAX_DOCUMENT = 256 * MB  # a line, a frame, or a file that is not in lines
MAX_RATIO = 500  # traces shrink 5 to 50 times
MAX_PROBLEMS = 1000  # unreadable pieces before any readable one
_MOST_TORN = 20  # in one text, as each costs a pass over it
_BLOCK = 1 << 18
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_BINARY = re.compile(b"[\x00-\x08\x0e-\x1f]")
# The first line of a pretty-printed document leaves something open.
_PRETTY = re.compile(rb"\s*(?:[\[{]|[\[{][^\n]{0,1000}[\[{,:]|[\[{][^\n]{0,1000}[^\]}\s])[ \t\r]*\n")
_DOCUMENT = re.compile(r"[^\s\ufeff\0]")
_BATCH = re.compile(r'\{\s*"resourceSpans"')


class Reader:
    """Reads one stream. An unreadable piece is skipped and noted in `problem`.

    Skipping is safe because a tape detects its own gaps, and it is needed because a writer that was
    killed leaves a torn line, at the end or, after a restart, in the middle.
    """

    def __init__(self, label: str, wanted: TraceName | None = None) -> None:
        self.label = label
        self.problem: str | None = None
        self.recognised = False
        self._problems = 0
        self._needles = _needles(wanted.prefix if wanted else "")
        self._raw_needle = bytes.fromhex(wanted.prefix[: len(wanted.prefix) & ~1] if wanted else "")
        self._packed = self._unpacked = 0

    def spans(self, read: Read) -> Iterator[Span]:
        """The wanted trace's spans, and any others that were stored beside them."""
        head = read(_BLOCK)
        if head.startswith((_GZIP, _ZSTD)):
            read = self._decompress(head, read)
            head = read(_BLOCK)
        encoding = json.detect_encoding(head)
        if not head:
            self.recognised = not self.problem
        elif head[0] < 9 and head[4:5] in (b"\n", b"{", _ZSTD[:1]):
            yield from self._frames(_Rejoined(head, read).read)
        elif head[0] == 10 and _BINARY.search(head, 0, 200) and encoding == "utf-8":
            yield from self._protobuf(self._whole(head, read), "it")
        elif not encoding.startswith("utf-8") or _PRETTY.match(head.removeprefix(b"\xef\xbb\xbf")):
            yield from self._text(self._whole(head, read).decode(encoding, "replace"), 1)
        else:
            yield from self._lines(head, read)

    def _lines(self, head: bytes, read: Read) -> Iterator[Span]:
        """Yield the spans of JSON lines, parsing only the lines that may hold the wanted trace."""
        number, size = 1, 0
        pending: list[bytes] = []
        for block in chain([head], iter(lambda: read(_BLOCK), b""), [b"\n"]):
            done, newline, rest = block.rpartition(b"\n")
            if newline:
                lines = b"".join([*pending, done])
                pending, size = [], 0
                if self._may_hold(lines) and not lines.isspace():
                    for offset, line in enumerate(lines.split(b"\n")):
                        if line and self._may_hold(line):
                            yield from self._json(line, number + offset)
                number += block.count(b"\n")
            pending.append(rest)
            size = self._within_limit(size + len(rest))

    def _may_hold(self, data: bytes) -> bool:
        # Pieces are parsed until one holds spans, so that a file of something else is called that.
        return not self.recognised or any(map(data.__contains__, self._needles))

    def _json(self, data: bytes, line: int) -> Iterable[Span]:
        try:
            document = orjson.loads(data)
        except orjson.JSONDecodeError:
            return self._text(data.decode(errors="replace"), line)
        return self._document(document, line)

    def _text(self, text: str, line: int) -> Iterator[Span]:
        """Any number of documents in any layout, going on after a torn one with the next OTLP batch."""
        decode = json.JSONDecoder().raw_decode
        counted, torn, found = 0, 0, _DOCUMENT.search(text)
        while found and torn < _MOST_TORN:
            start = found.start()
            line, counted = line + text.count("\n", counted, start), start
            try:
                document, end = decode(text, start)
            except RecursionError:
                raise LimitExceeded(
                    f"{self.label}: line {line} is nested too deeply to be a trace."
                ) from None
            except ValueError as error:
                at = line + text.count("\n", start, getattr(error, "pos", start))
                self._note(f"line {at} is cut short or is not JSON")
                torn += 1
                found = _BATCH.search(text, start + 1)
            else:
                yield from self._document(document, line)
                found = _DOCUMENT.search(text, end)

    def _document(self, document: object, line: int) -> list[Span]:
        try:
            spans = read_spans(document)
        except UnknownShape as error:
            self._note(f"line {line} is JSON, but {error}")
            return []
        self.recognised = True
        return spans

    def _frames(self, read: Read) -> Iterator[Span]:
        """The Collector's `format: proto` and `compression: zstd`: each message follows its length."""
        number = 0
        while header := read(4):
            number += 1
            size = self._within_limit(int.from_bytes(header))
            frame = read(size)
            if not size or len(frame) < size:
                self._note(f"message {number} is cut short")
                return
            if frame.startswith(_ZSTD):
                frame = self._whole(b"", self._decompress(frame, lambda size: b""))
            if frame.startswith(b"{"):
                if self._may_hold(frame):
                    yield from self._json(frame, number)
            elif self._raw_needle in frame or not self.recognised:
                yield from self._protobuf(frame, f"message {number}")

    def _protobuf(self, message: bytes, where: str) -> Iterator[Span]:
        """Yield the spans of one OTLP message, or note that it is none."""
        from otel_replay._storage.sources.protobuf import read_protobuf

        try:
            spans = read_protobuf(message)
        except UnknownShape:
            self._note(f"{where} is not an OTLP trace message")
        else:
            self.recognised = True
            yield from spans

    def _decompress(self, head: bytes, read: Read) -> Read:
        """Return a function that reads a gzip or zstd stream as its content."""
        import gzip
        import zlib

        import zstandard

        packed = _Rejoined(head, read)
        if head.startswith(_GZIP):
            unpack: Read = gzip.GzipFile(fileobj=packed, mode="rb").read1  # type: ignore[call-overload]
        else:
            unpack = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read  # type: ignore[arg-type]

        def read_unpacked(size: int) -> bytes:
            data = bytearray()
            try:
                while len(data) < size and (piece := unpack(size - len(data))):
                    data += piece
            except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError):
                self._note("its compressed data is cut short or corrupt")
            self._packed, packed.count = self._packed + packed.count, 0
            self._unpacked += len(data)
            if self._unpacked > max(64 * MB, MAX_RATIO * self._packed):
                raise LimitExceeded(
                    f"{self.label} unpacks to over {MAX_RATIO} times its size, which no trace does. "
                    "If you trust it, unpack it first."
                )
            return bytes(data)

        return read_unpacked

    def _whole(self, head: bytes, read: Read) -> bytes:
        blocks, size = [head], len(head)
        while block := read(_BLOCK):
            blocks.append(block)
            size = self._within_limit(size + len(block))
        return b"".join(blocks)

    def _within_limit(self, size: int) -> int:
        if size > MAX_DOCUMENT:
            raise LimitExceeded(
                f"{self.label} has a single line or document of over {MAX_DOCUMENT // MB} MB. "
                "Save it with one batch of spans on each line, or export only the one trace."
            )
        return size

    def _note(self, problem: str) -> None:
        self.problem = self.problem or problem
        self._problems += 1
        if self._problems > MAX_PROBLEMS and not self.recognised:
            raise NotTraces


class NotTraces(Exception):
    """Ends the reading of a long file of something else. The reader's `problem` says what was wrong."""


class _Rejoined:
    """A stream whose first bytes were already read, to see what it is."""

    def __init__(self, head: bytes, read: Read) -> None:
        self._head, self._read = memoryview(head), read
        self.count = 0

    def read(self, size: int) -> bytes:
        data, self._head = bytes(self._head[:size]), self._head[size:]
        if len(data) < size:
            data += self._read(size - len(data))
        self.count += len(data)
        return data


def _needles(prefix: str) -> list[bytes]:
    """Text of which a piece must contain one, if it mentions a trace whose id starts like this."""
    digits = prefix.lstrip("0").encode()
    encoded = base64.b64encode(bytes.fromhex(prefix.ljust(32, "0")))[: len(prefix) * 4 // 6]
    # Writers differ over `+` and `/`.
    return list(dict.fromkeys([digits, digits.upper(), max(re.split(b"[+/]", encoded), key=len)]))
