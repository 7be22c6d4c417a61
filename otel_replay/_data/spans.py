"""A span as plain data: what every source is read into, and what the store is written from."""

from __future__ import annotations

from dataclasses import dataclass, field

from otel_replay.tape import Attributes

_LONGEST_LABEL = 200


@dataclass(slots=True)
class Span:
    """One span. Its ids are lower-case hex, and a back end may have turned any attribute into text."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: Attributes = field(default_factory=dict)
    error: bool = False
    client: bool = False
    service: str = ""
    dropped_attributes: int = 0
    links: tuple[tuple[str, str], ...] = ()  # (trace id, span id)


def label(text: str) -> str:
    """Text fit for a span's name or attribute. A lone surrogate would fail the span's whole batch."""
    text = text[:_LONGEST_LABEL]
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


@dataclass(slots=True)
class RunSummary:
    """What a listing shows of a run, read from its spans without opening the tape."""

    trace_id: str
    run_id: str
    name: str
    service: str
    start_ns: int
    end_ns: int
    steps: int
    failed: bool
    closed: bool
