"""What a user may give as TRACE: an id, a prefix, a traceparent, a link, `last`, a file or `-`."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from otel_replay.errors import MalformedTraceId

_ID = re.compile(
    r"(?:(?:traceparent[:=]\s*)?[0-9a-f]{2}-(?P<parent>[0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}"
    r"|(?:0x|tr-)?(?P<id>[0-9a-f]{4,32}))"
    r"(?::(?P<run>[0-9a-f]+))?"
)
_PAGE = re.compile(r"(?P<base>.*?)(?:/api(?:/v\d)?)?/traces?/(?:tr-)?(?P<id>[0-9a-fA-F]{16,32})(?:/.*)?")
# Grafana keeps its query as JSON in the address; dashboards, MLflow and others use a parameter.
_QUERY = re.compile(
    r"""(?:"query"\s*:\s*"|trace_?id"?\s*[=:]\s*"?|\btr-)([0-9a-f]{16,32})(?![0-9a-f])""", re.IGNORECASE
)
_DATASOURCE = re.compile(r'"(?:uid|datasource)"\s*:\s*"([\w-]+)"')


@dataclass(frozen=True, slots=True)
class TraceName:
    """The parts of what a user gave to name a trace."""

    prefix: str = ""  # of the trace id; empty for `last` or a file
    run: str = ""  # a prefix of the run id
    file: str | None = None
    link: str | None = None  # the back end that a pasted link points to
    indirect: bool = False  # the link may be to a dashboard in front of the back end

    def matches(self, trace_id: str) -> bool:
        # Jaeger, Tempo and Zipkin show an id without its leading zeros.
        return trace_id.startswith(self.prefix) or trace_id == self.padded

    @property
    def padded(self) -> str | None:
        """The whole id, if this is long enough to be one."""
        return self.prefix.zfill(32) if len(self.prefix) >= 16 else None

    def __str__(self) -> str:
        return f"{self.prefix}:{self.run}" if self.run else self.prefix


def parse_trace(trace: str | os.PathLike[str]) -> TraceName:
    """Take the name of a trace apart, or raise `MalformedTraceId`."""
    if isinstance(trace, os.PathLike):
        return TraceName(file=os.fspath(trace))
    if not isinstance(trace, str):
        raise MalformedTraceId(f"A trace is named by its id in hex or by a path, not by {trace!r}.")
    text = trace.strip()
    if text == "last":
        return TraceName()
    if found := _ID.fullmatch(text.lower()):
        return TraceName(found["parent"] or found["id"], found["run"] or "")
    if text.lower().startswith(("http://", "https://")):
        return _link(text)
    if text == "-" or os.path.exists(trace) or os.sep in trace or os.path.splitext(trace)[1]:
        return TraceName(file=trace)
    raise MalformedTraceId(
        f"{trace[:80]!r} is not a trace id. Give its 32 hex digits or at least the first 4, a traceparent, "
        "a Jaeger or Grafana link, a file, or `last`. `otel-replay list` shows recent runs."
    )


def _link(text: str) -> TraceName:
    """Return the trace that a link shows, and the back end that it points to."""
    try:
        url = urlsplit(text)
    except ValueError as error:
        raise MalformedTraceId(f"That link is malformed: {error}.") from None
    origin = f"{url.scheme}://{url.netloc}"
    if page := _PAGE.fullmatch(url.path):
        return TraceName(page["id"].lower(), link=origin + re.sub("/projects/[^/]+$", "", page["base"]))
    query = unquote(f"{url.query}#{url.fragment}")
    ids = {found.lower() for found in _QUERY.findall(query)}
    if len(ids) != 1:
        raise MalformedTraceId(
            f"That link names {len(ids) or 'no'} traces. Open one trace and copy its address, or its id."
        )
    base = origin + url.path.rstrip("/")
    if base.endswith("/explore") and (datasource := _DATASOURCE.search(query)):
        base = f"{base.removesuffix('/explore')}/api/datasources/proxy/uid/{datasource[1]}"
    return TraceName(ids.pop(), link=base, indirect=True)
