"""A trace may come from anyone. Whatever it claims, loading it is cheap and runs nothing."""

import gzip
import json
import sys
import zlib

import pytest
import zstandard

from otel_replay import _wire as wire
from otel_replay._data.spans import Span
from otel_replay._storage import sources
from otel_replay._storage.otlp_json import otlp_line
from otel_replay._wire import decoding, pieces
from otel_replay._wire.writing import HEADER_FIELDS
from otel_replay.errors import LimitExceeded
from otel_replay.tape import Tape
from support.traces import run

TRACE, RUN = "a" * 32, "b" * 16
MB = 1 << 20
HEADER = {"format": 1, "run": {name: getattr(Tape(TRACE, RUN), name) for name in HEADER_FIELDS}}

# Reads all that a replay or a viewer would, with 500 MB of address space.
READ_ALL = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (500_000_000, 500_000_000))
from otel_replay import _codec as codec, errors
from otel_replay._data import http
from otel_replay._storage import sources
try:
    for step in sources.load(sys.argv[1]):
        step.body
        http.body(step.parts) if step.http else [codec.loads(part) for part in step.parts]
except errors.OtelReplayError as error:
    print(type(error).__name__, error)
"""


def event(fields, *blobs):
    return [json.dumps(fields, separators=(",", ":")).encode() + b"\n", *blobs]


def step(number, *blobs, **fields):
    return event({"step": {"number": number, "kind": "tool", "ending": "done", **fields}}, *blobs)


def trace(*events):
    compressor = zstandard.ZstdCompressor(level=1).compressobj()
    flush = zstandard.COMPRESSOBJ_FLUSH_BLOCK
    return packed(
        *(b"".join(map(compressor.compress, e)) + compressor.flush(flush) for e in [event(HEADER), *events])
    )


def packed(*events):
    texts = [text for number, data in enumerate(events) for text in pieces.cut(RUN, number, data, 2048)]
    ids = (f"{n:016x}" for n in range(1, 10**6))
    return otlp_line(wire.spread(Span(TRACE, RUN, None, "run", 1, 2), texts, 128, ids.__next__))


def zeros(megabytes):
    return [bytes(MB)] * megabytes


def tenfold(times, size=10):
    repeats = (step(n + 1, body=[[n, 0, 10 ** (n - 1)]] * 10) for n in range(1, times + 1))
    return trace(step(1, b"x" * size, body=[size]), *repeats)


def response_bomb():
    compressor = zstandard.ZstdCompressor(level=1).compressobj()
    body = b"".join(map(compressor.compress, zeros(1000))) + compressor.flush()
    head = json.dumps([200, [["content-encoding", "zstd"]], "", ""]).encode()
    return trace(step(1, head, body, http=True, parts=[len(head), len(body)]))


def billion_pieces():
    piece = f"tape1:{RUN}:0:0:999999999:AAAA"
    attributes = {"otel_replay.tape_0": f"{piece}:{zlib.crc32(piece.encode()):08x}"}
    return otlp_line([Span(TRACE, RUN, None, "run", 1, 2, attributes)])


def result(value):
    return trace(step(1, value, parts=[len(value)]))


TEN_GB = 10 * 10**9
HOSTILE = {
    "one event that inflates to 1 GB": lambda: trace(step(1, *zeros(1000), parts=[1000 * MB])),
    "many events that inflate to 1 GB": lambda: trace(
        *(step(n, *zeros(120), parts=[120 * MB]) for n in range(1, 10))
    ),
    "millions of empty values": lambda: trace(*[event({"reads": [["k", "", "f", 0, [{}] * 2_500_000]]})] * 4),
    "millions of nested values": lambda: trace(
        *[event({"reads": [["k", "", "f", 0, [[[[[[[[[[[]]]]]]]]]]] * 350_000]]})] * 4
    ),
    "a response that inflates to 1 GB": response_bomb,
    "a file that inflates to 1 GB": lambda: gzip.compress(b"{" * 10 * MB) * 100,
    "a billion-fold chain of references": lambda: tenfold(9),
    "references to a large request": lambda: tenfold(4, MB),
    "deep fields": lambda: trace([b"[" * MB + b"\n"]),
    "a deep result": lambda: result(b"[" * MB + b"]" * MB),
    "a deep file": lambda: b'{"resourceSpans":' + b"[" * MB + b"]" * MB + b"}",
    "a part of 10 GB": lambda: trace(step(1, parts=[TEN_GB])),
    "a zstd frame of 10 GB": lambda: packed(
        b"\x28\xb5\x2f\xfd\xe0" + TEN_GB.to_bytes(8, "little") + b"\x08\0\0x"
    ),
    "a billion pieces": billion_pieces,
    "a frame of the file that claims 150 MB": lambda: b"\x08\xff\xff\xff\n",
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_hostile_trace_is_refused_within_500_mb(kind, tmp_path):
    (tmp_path / "trace.json").write_bytes(HOSTILE[kind]())
    done = run([sys.executable, "-c", READ_ALL, "trace.json"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[0] in ("LimitExceeded", "DamagedTape", "MissingSpans", "SourceError")


def test_a_tape_of_too_many_steps_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_STEPS", 10)
    (tmp_path / "trace.json").write_bytes(trace(*map(step, range(1, 12))))
    with pytest.raises(LimitExceeded, match="over 10 steps"):
        sources.load(tmp_path / "trace.json", store=tmp_path / "store")
