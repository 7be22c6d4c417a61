"""Fuzzes the readers of trace files. Only our own errors may come out."""

import gzip
import io
import json
import os
from contextlib import suppress
from pathlib import Path

import atheris
import campaign
import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

with atheris.instrument_imports(include=["otel_replay"]):
    from otel_replay import _wire as wire
    from otel_replay._data.spans import Span
    from otel_replay._storage.otlp_json import otlp_line
    from otel_replay._storage.sources.streams import NotTraces, Reader
    from otel_replay.errors import OtelReplayError
    from otel_replay.tape import Outcome, Tape

TRACE, RUN = "a" * 32, "b" * 16


def target(data):
    with suppress(OtelReplayError, NotTraces):
        spans = list(Reader("input").spans(io.BytesIO(data).read))
        for run in wire.runs(spans):
            assert run.summary.steps >= 0
            run.tape()
            otlp_line(run.spans)


def seeds():
    texts = wire.Writer(Tape(TRACE, RUN), lambda data: data).write(wire.Event(outcome=Outcome()), 2048)
    span = Span(TRACE, RUN, None, "run", 1, 2, {wire.OUTCOME_ATTRIBUTE: "ok", wire.STEPS_ATTRIBUTE: 0})
    line = otlp_line(wire.spread(span, texts, 128, lambda: RUN))
    request = ExportTraceServiceRequest()
    message = (
        request.resource_spans.add().scope_spans.add().spans.add(trace_id=b"\xaa" * 16, span_id=b"\xbb" * 8)
    )
    message.attributes.add(key="otel_replay.tape_0").value.string_value = texts[0]
    binary = request.SerializeToString()
    yield from (line, line * 2, gzip.compress(line), zstandard.compress(line), binary)
    yield json.dumps(json.loads(line), indent=1).encode("utf-16")
    for frame in (binary, line, zstandard.compress(binary)):
        yield len(frame).to_bytes(4) + frame
    if data := os.environ.get("OTEL_REPLAY_TEST_DATA"):
        for file in sorted(Path(data, "trace-files").glob("*.json")):
            yield json.dumps(json.loads(file.read_bytes())).encode()


if __name__ == "__main__":
    campaign.run(target, seeds())
