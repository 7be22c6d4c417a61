"""One run as one small file, whose bytes depend only on the run."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from otel_replay import _wire as wire
from otel_replay._data.spans import Span
from otel_replay._storage.otlp_json import otlp_lines
from otel_replay._storage.sources.places import Name
from otel_replay._wire import pieces
from otel_replay.errors import DamagedTape, UsageError
from otel_replay.tape import Attributes

SUFFIX = ".tape.jsonl"

# Whatever else a span has may be the application's or the pipeline's, and was never redacted.
_WORDS = (wire.RUN_ATTRIBUTE, wire.OUTCOME_ATTRIBUTE)
_NUMBERS = (wire.STEPS_ATTRIBUTE, "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
_SPANS_A_LINE = 50


def dumps(run: wire.RunSpans) -> bytes:
    """OTLP JSON lines, the same however the run's spans were ordered, repeated or retyped."""
    copies: dict[str, list[Span]] = {}
    for span in run.spans:
        copies.setdefault(span.span_id, []).append(_essential(span))
    spans = sorted(map(_merged, copies.values()), key=lambda span: (span.start_ns, span.span_id))
    return otlp_lines(spans, _SPANS_A_LINE)


def _essential(span: Span) -> Span:
    """Return the span with only what a replay needs, so that every route exports the same file."""
    kept: Attributes = {}
    for name, value in span.attributes.items():
        if name in _WORDS:
            kept[name] = str(value)
        elif name in _NUMBERS and str(value).isdecimal() and len(str(value)) < 19:
            kept[name] = int(str(value))
        elif wire.is_tape(name):
            with suppress(DamagedTape):  # the tape loaded, so another copy has it whole
                pieces.parse(value)
                kept[name] = value
    # Jaeger and Zipkin keep microseconds, as a start and a length.
    start_ns = span.start_ns // 1000 * 1000
    end_ns = start_ns + (span.end_ns - span.start_ns) // 1000 * 1000
    return replace(span, start_ns=start_ns, end_ns=end_ns, attributes=kept, links=(), dropped_attributes=0)


def _merged(copies: list[Span]) -> Span:
    if len(copies) > 1:
        copies.sort(
            key=lambda span: (repr(replace(span, attributes={})), repr(sorted(span.attributes.items())))
        )
    attributes = {name: value for span in reversed(copies) for name, value in span.attributes.items()}
    return replace(copies[0], attributes=dict(sorted(attributes.items())))


def write_private(path: Name, data: bytes) -> None:
    """Replace a file whole or not at all, leaving it readable by the user alone."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device; a folder fails here
            Path(path).write_bytes(data)
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".otel-replay-")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.") from None
