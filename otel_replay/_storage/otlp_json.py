"""Writes spans as lines of OTLP JSON, the form in which a Collector's file exporter writes them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import orjson

from otel_replay._data.spans import Span

SCOPE = "otel_replay"  # the instrumentation scope of all our spans


def otlp_lines(spans: list[Span], each: int = 16) -> bytes:
    """Return `spans` as lines of at most `each` spans, which are short enough to read one at a time."""
    if len(spans) <= each:
        return otlp_line(spans)
    return b"".join(otlp_line(spans[at : at + each]) for at in range(0, len(spans), each))


def otlp_line(spans: Iterable[Span]) -> bytes:
    """Return one export request that holds `spans`, on one line and with its line end."""
    resources: list[dict[str, Any]] = []
    service = None
    for span in spans:
        if span.service != service:
            service = span.service
            group: list[dict[str, Any]] = []
            scopes = [{"scope": {"name": SCOPE}, "spans": group}]
            resources.append({"resource": _resource(service), "scopeSpans": scopes})
        group.append(_span(span))
    try:
        return orjson.dumps({"resourceSpans": resources}, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # a lone surrogate in a name
        import json

        return json.dumps({"resourceSpans": resources}, ensure_ascii=False).encode("utf-8", "replace") + b"\n"


@functools.lru_cache(maxsize=16)
def _resource(service: str) -> dict[str, Any]:
    return {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}


def _span(span: Span) -> dict[str, Any]:
    attributes = []
    for key, value in span.attributes.items():
        attributes.append(
            {"key": key, "value": {"stringValue": value} if type(value) is str else _value(value)}
        )
    fields: dict[str, Any] = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "name": span.name,
        "kind": 3 if span.client else 1,
        "startTimeUnixNano": f"{span.start_ns}",
        "endTimeUnixNano": f"{span.end_ns}",
        "attributes": attributes,
    }
    if span.parent_id:
        fields["parentSpanId"] = span.parent_id
    if span.error:
        fields["status"] = {"code": 2}
    if span.links:
        fields["links"] = [{"traceId": trace, "spanId": linked} for trace, linked in span.links]
    return fields


def _value(value: object) -> dict[str, object]:
    if type(value) is int:
        return {"intValue": f"{value}"}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, tuple):
        return {"arrayValue": {"values": list(map(_value, value))}}
    return {"doubleValue": value} if isinstance(value, float) else {"stringValue": str(value)}
