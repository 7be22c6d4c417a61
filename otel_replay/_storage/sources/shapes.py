"""One reader for the shapes in which tracing systems write spans as JSON."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from otel_replay._data.spans import Span
from otel_replay.tape import Attributes

_HEX = re.compile("[0-9a-f]+")
_EPOCH = datetime.fromtimestamp(0, UTC)
_SCALARS = (str, int, float, bool)

# OTLP's JSON is camelCase with numbers for enums. Tempo has names for enums, and MLflow snake_case too.
_CLIENT = (3, "SPAN_KIND_CLIENT")
_ERROR = (2, "STATUS_CODE_ERROR")
_CAMEL = {
    "trace_id": "traceId",
    "span_id": "spanId",
    "parent_span_id": "parentSpanId",
    "start_time_unix_nano": "startTimeUnixNano",
    "end_time_unix_nano": "endTimeUnixNano",
    "dropped_attributes_count": "droppedAttributesCount",
}


class UnknownShape(ValueError):
    """A document that is valid JSON but holds no spans that we can read."""


def read_spans(document: Any) -> list[Span]:
    """Read the spans in a JSON document, whose shape is told from its content.

    Args:
        document: Parsed JSON: OTLP, an answer or a download of Jaeger, Tempo, Zipkin, Phoenix or MLflow,
            or a list of those.

    Returns:
        The spans, in the form that `Backend.trace` has to return.

    Raises:
        ValueError: The document is in none of these shapes, or a span in it is malformed.
    """
    try:
        return list(_spans(document))
    except UnknownShape:
        raise
    except KeyError as error:
        raise UnknownShape(f"a span lacks its {error}") from None
    except (ArithmeticError, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise UnknownShape(f"a span is malformed ({error})") from None


def _spans(node: Any) -> Iterator[Span]:
    """Yield the spans under a node of any known shape."""
    if isinstance(node, list):
        for item in node:
            yield from _spans(item)
    elif not isinstance(node, dict):
        raise UnknownShape("it holds no spans")
    elif (batches := _first(node, "resourceSpans", "resource_spans", "batches")) is not None:
        for batch in batches:
            service = str(_attributes(batch.get("resource") or {}).get("service.name", ""))
            for scope in _first(batch, "scopeSpans", "scope_spans", "instrumentationLibrarySpans") or ():
                for span in scope.get("spans") or ():
                    yield _otlp(span, service)
    elif "traceID" in node and "spans" in node:
        for span in node["spans"]:
            yield _jaeger(span, node.get("processes") or {})
    elif "traceId" in node and "id" in node:
        yield _zipkin(node)
    elif "context" in node and "start_time" in node:
        yield _phoenix(node)
    elif "span_id" in node or "spanId" in node:
        yield _otlp(node, "")
    elif (inner := _first(node, "result", "trace", "data", "spans")) is not None:
        yield from _spans(inner)
    elif node and not node.keys() & {"resourceMetrics", "resourceLogs", "resourceProfiles", "trace_info"}:
        raise UnknownShape("it holds no spans")


def _first(node: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if key in node:
            return node[key]
    return None


def _id(text: str, digits: int) -> str:
    """Lower-case hex, from base64 or from hex that may have lost its leading zeros."""
    if len(text) == digits and _HEX.fullmatch(text):
        return text
    text = base64.b64decode(text, altchars=b"-_").hex() if text.endswith("=") else text.lower()
    if len(text) > digits or not _HEX.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not an id")
    return text.zfill(digits)


def _parent(text: str | None) -> str | None:
    return _id(text, 16) if text and text.strip("0") else None


def _attributes(node: dict[str, Any]) -> Attributes:
    """Return a span's attributes as a flat dict."""
    found: Attributes = {}
    for item in node.get("attributes") or ():
        typed = item.get("value") or {}
        if type(key := item.get("key")) is str and type(text := typed.get("stringValue")) is str:
            found[key] = text  # nearly all of a tape, so it takes the short way
            continue
        # Arrays, maps and bytes are left out: a tape has none.
        for kind, value in typed.items():
            if kind in ("stringValue", "string_value"):
                found[str(item["key"])] = str(value)
            elif kind in ("intValue", "int_value"):
                found[str(item["key"])] = int(value)
            elif kind in ("boolValue", "bool_value"):
                found[str(item["key"])] = bool(value)
            elif kind in ("doubleValue", "double_value"):
                found[str(item["key"])] = float(value)
    return found


def _otlp(span: dict[str, Any], service: str) -> Span:
    """Read one span in OTLP's JSON."""
    if "span_id" in span:
        span = {_CAMEL.get(key, key): value for key, value in span.items()}
    get = span.get
    return Span(
        _id(span["traceId"], 32),
        _id(span["spanId"], 16),
        _parent(get("parentSpanId")),
        str(get("name", "")),
        int(get("startTimeUnixNano") or 0),
        int(get("endTimeUnixNano") or 0),
        _attributes(span),
        (get("status") or {}).get("code") in _ERROR,
        get("kind") in _CLIENT,
        service,
        int(get("droppedAttributesCount") or 0),
        tuple(map(_link, get("links") or ())),
    )


def _link(link: dict[str, Any]) -> tuple[str, str]:
    trace_id = _first(link, "traceId", "trace_id", "traceID") or "0"
    span_id = _first(link, "spanId", "span_id", "spanID") or "0"
    return _id(trace_id, 32), _id(span_id, 16)


def _jaeger(span: dict[str, Any], processes: dict[str, Any]) -> Span:
    """Read one span in the JSON of Jaeger's UI."""
    trace_id = _id(span["traceID"], 32)
    tags = _flat({tag["key"]: tag.get("value") for tag in span.get("tags") or ()})
    parent_id, links = None, []
    for reference in span.get("references") or ():
        link = _link(reference)
        if parent_id is None and reference.get("refType") == "CHILD_OF" and link[0] == trace_id:
            parent_id = link[1]
        else:
            links.append(link)
    process = span.get("process") or processes.get(span.get("processID", "")) or {}
    start_ns = int(span.get("startTime") or 0) * 1000
    return Span(
        trace_id=trace_id,
        span_id=_id(span["spanID"], 16),
        parent_id=parent_id,
        name=str(span.get("operationName", "")),
        start_ns=start_ns,
        end_ns=start_ns + int(span.get("duration") or 0) * 1000,
        attributes=tags,
        error=tags.get("error") in (True, "true"),
        client=tags.get("span.kind") == "client",
        service=str(process.get("serviceName", "")),
        links=tuple(links),
    )


def _zipkin(span: dict[str, Any]) -> Span:
    """Read one span in Zipkin's JSON."""
    tags = _flat(span.get("tags") or {})
    start_ns = int(span.get("timestamp") or 0) * 1000
    return Span(
        trace_id=_id(span["traceId"], 32),
        span_id=_id(span["id"], 16),
        parent_id=_parent(span.get("parentId")),
        name=str(span.get("name", "")),
        start_ns=start_ns,
        end_ns=start_ns + int(span.get("duration") or 0) * 1000,
        attributes=tags,
        error="error" in tags,
        client=span.get("kind") == "CLIENT",
        service=str((span.get("localEndpoint") or {}).get("serviceName", "")),
        dropped_attributes=int(str(tags.get("otel.dropped_attributes_count", 0))),
    )


def _phoenix(span: dict[str, Any]) -> Span:
    """Also the shape of the Python SDK's console exporter, which Phoenix follows."""
    status = span.get("status") or span
    return Span(
        trace_id=_id(span["context"]["trace_id"].removeprefix("0x"), 32),
        span_id=_id(span["context"]["span_id"].removeprefix("0x"), 16),
        parent_id=_parent((span.get("parent_id") or "").removeprefix("0x")),
        name=str(span.get("name", "")),
        start_ns=_nanoseconds(span["start_time"]),
        end_ns=_nanoseconds(span.get("end_time") or span["start_time"]),
        attributes=_flat(span.get("attributes") or {}),
        error=status.get("status_code") == "ERROR",
        client=span.get("kind") == "SpanKind.CLIENT",
        service=str((span.get("resource") or {}).get("attributes", {}).get("service.name", "")),
    )


def _flat(values: dict[str, Any]) -> Attributes:
    return {str(key): value for key, value in values.items() if isinstance(value, _SCALARS)}


def _nanoseconds(timestamp: str) -> int:
    return (datetime.fromisoformat(timestamp) - _EPOCH) // timedelta(microseconds=1) * 1000
