"""Fuzzes the wire and the codec with events that pass their checksums. Only our own errors may come out.

An input is a tape's uncompressed events, or one stored value.
"""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import uuid
from contextlib import suppress

import atheris
import campaign
import zstandard

with atheris.instrument_imports(include=["otel_replay"]):
    from otel_replay import _codec as codec
    from otel_replay import _wire as wire
    from otel_replay._data import http
    from otel_replay._data.spans import Span
    from otel_replay._wire import pieces
    from otel_replay.errors import OtelReplayError
    from otel_replay.tape import Failure, Outcome, Reads, Step, Tape

TRACE, RUN = "a" * 32, "b" * 16
NEXT_EVENT = b"\n--\n"


@dataclasses.dataclass
class Row:
    id: int
    tags: set


Colour = enum.Enum("Colour", "RED")
Point = collections.namedtuple("Point", "x y")


def target(data):
    read_value(data)
    compressor = zstandard.ZstdCompressor(level=1).compressobj()
    spans = []
    for number, event in enumerate(data.split(NEXT_EVENT)):
        packed = compressor.compress(event) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        span = Span(TRACE, f"{number + 1:016x}", RUN, "step", number, number)
        texts = pieces.cut(RUN, number, event[1:] if event[:1] == b"!" else packed, 2048)
        spans += wire.spread(span, texts, 128, lambda: "c" * 16)
    with suppress(OtelReplayError):
        for run in wire.runs(spans):
            for step in run.tape():
                for value in (step.body, step.changed, *step.parts):
                    read_value(value)
                if step.http:
                    http.body(step.parts)


def read_value(data):
    for read in (codec.loads, codec.readable, lambda data: codec.loads(data, partial=True)):
        with suppress(OtelReplayError):
            read(data)


def seeds():
    shared = [1]
    error = OSError(2, "missing", "a.txt")
    error.__cause__ = KeyError("k")
    values = [
        {"z": (1, b"\xff"), 2: [shared, shared], "~!": 2**90, "s": "\ud800", "n": float("nan")},
        [Row(1, {"a"}), Point(1, 2), Colour.RED, Row, range(3), 1j, bytearray(b"a"), frozenset([1])],
        [datetime.datetime.now(datetime.UTC), datetime.date.min, datetime.time(), datetime.timedelta(1)],
        [decimal.Decimal("1.5"), fractions.Fraction(1, 3), uuid.UUID(int=1), pathlib.Path("a"), object()],
        [collections.deque([1], 2), collections.defaultdict(list, a=[1]), collections.Counter("aa")],
        [error, ExceptionGroup("both", [ValueError(1), UnicodeDecodeError("utf-8", b"a", 0, 1, "bad")])],
    ]
    yield from map(codec.dumps, values)
    writer = wire.Writer(Tape(TRACE, RUN, name="run", command=["python"]), lambda data: data)
    message = b'{"role":"user","content":"%b"}' % (b"word " * 50)
    head = http.Head(200, [("content-encoding", "zstd")]).dumps()
    failure = Failure("OSError", "missing", codec.dumps(error))
    events = [
        wire.Event(reads=[Reads("clock", "", "agent:main", 1, [1, 2])], marks={"m": 1}, notes={"n": b"1"}),
        wire.Event(
            Step(1, "tool", "find", "", lambda: [b"[%b,%b]" % (message, message)], [b"1"], turns=[1, 2])
        ),
        wire.Event(
            Step(
                2,
                "model",
                "chat",
                "/",
                lambda: [b'[%b,{"a":1}]' % message],
                [head, zstandard.compress(b"{}")],
                http=True,
            )
        ),
        wire.Event(Step(3, "tool", "fail", "", lambda: [b"{}"], ending="error", error=failure, parent=1)),
        wire.Event(outcome=Outcome(True, failure, b"1"), gaps=["a value"]),
    ]
    inflater = zstandard.ZstdDecompressor().decompressobj()
    packed = [
        pieces.join([pieces.parse(text).text for text in writer.write(event, 2048)]) for event in events
    ]
    yield NEXT_EVENT.join(map(inflater.decompress, packed))
    yield b"!" + packed[0]


if __name__ == "__main__":
    campaign.run(target, seeds())
