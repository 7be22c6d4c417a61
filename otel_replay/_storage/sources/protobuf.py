"""Spans from OTLP's binary form. Imported only when a file needs it, as protobuf is slow to load."""

from __future__ import annotations

from collections.abc import Iterable

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_replay._data.spans import Span
from otel_replay._storage.sources.shapes import UnknownShape
from otel_replay.tape import Attributes


def read_protobuf(message: bytes) -> list[Span]:
    """The spans of a TracesData. An export request and Tempo's Trace are the same on the wire."""
    try:
        batches = trace_pb2.TracesData.FromString(message).resource_spans
    except DecodeError:
        raise UnknownShape("it is not an OTLP trace message") from None
    spans: list[Span] = []
    for batch in batches:
        service = str(_attributes(batch.resource.attributes).get("service.name", ""))
        spans += (_span(span, service) for scope in batch.scope_spans for span in scope.spans)
    return spans


def _span(span: trace_pb2.Span, service: str) -> Span:
    """Read one span of OTLP's protobuf."""
    if len(span.trace_id) != 16:
        raise UnknownShape("it is not an OTLP trace message")
    return Span(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex() or None,
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        attributes=_attributes(span.attributes),
        error=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        client=span.kind == trace_pb2.Span.SPAN_KIND_CLIENT,
        service=service,
        dropped_attributes=span.dropped_attributes_count,
        links=tuple((link.trace_id.hex(), link.span_id.hex()) for link in span.links),
    )


def _attributes(items: Iterable[KeyValue]) -> Attributes:
    return {
        item.key: getattr(item.value, kind)
        for item in items
        if (kind := item.value.WhichOneof("value"))
        in ("string_value", "int_value", "bool_value", "double_value")
    }
