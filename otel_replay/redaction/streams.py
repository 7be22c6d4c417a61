"""Text that a model streams a few characters at a time, put back together so that a secret shows."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from otel_replay.redaction.syntax import CONTENT, Edit

_DELTA_KEYS = [
    "content",
    "text",
    "delta",
    "arguments",
    "partial_json",
    "thinking",
    "reasoning",
    "reasoning_content",
    "refusal",
    "transcript",
    "response",
    "completion",
    "generation",
    "outputText",
    "input",
    "value",
    "tool_plan",
    "answer",
]
# Starting at the colon and looking back is several times faster than trying each key at each quote.
_DELTA = re.compile(
    rb'":(?:%b) ?"(%b)"' % (b"|".join(b'(?<="%b":)' % key.encode() for key in _DELTA_KEYS), CONTENT)
)
_MEMBER = re.compile(rb'"(\w{1,40})": ?"(%b)"' % CONTENT)
_INDEX = re.compile(rb'ndex": ?(\d+)')
_SEVERAL = re.compile(rb'ndex": ?[1-9]')
_STREAM = re.compile(rb'\s*(?:(?:data|event|id|retry)?:|\{.*\}\r?\n\s*\{|\[\{\s*"candidates")')
_PLAIN_DATA = re.compile(rb"(?m)^data: ?(?![{\[])([^\r\n]*)")
# These events repeat in full what the deltas said.
_SUMMARY = re.compile(rb'"type": ?"response\.[\w.]*(?:done|completed|incomplete|failed|created|progress)"')
_LONGEST_DELTA = 24  # On average, under a key that no known provider uses. Longer strings are records.


def is_stream(body: bytes) -> bool:
    return _STREAM.match(body) is not None


def edits(body: bytes, redact: Callable[[list[bytes]], list[bytes]]) -> list[Edit]:
    """The edits to `body` that redact each of its texts as a whole."""
    deltas = _DELTA.findall(body)
    familiar = 2 * len(deltas) >= body.count(b"\n") // 3 and bool(deltas)
    if familiar and not _SEVERAL.search(body):
        whole = [b'"%b"' % b"".join(deltas)]
        if redact(whole) is whole:
            return []
    found: list[Edit] = []
    for spans, quote in _texts(body, familiar):
        pieces = [quote, *(body[start:end] for start, end in spans), quote]
        redacted = redact(pieces)
        if redacted is not pieces:
            if not quote:
                redacted[-2] += redacted[-1]
            found += [
                (*span, new)
                for span, old, new in zip(spans, pieces[1:], redacted[1:], strict=False)
                if new != old
            ]
    return sorted(found)


def _texts(body: bytes, familiar: bool) -> Iterator[tuple[list[tuple[int, int]], bytes]]:
    """The pieces of each text. Choices and tool calls interleave, and their indexes tell them apart."""
    texts: defaultdict[tuple[bytes, ...], list[tuple[int, int]]] = defaultdict(list)
    start = 0
    for line in body.split(b"\n"):
        end = start + len(line)
        if len(line) > 8 and not line.startswith(b"event:") and not _SUMMARY.search(line, 0, 80):
            indexes = _INDEX.findall(line)
            if familiar:
                for delta in _DELTA.finditer(body, start, end):
                    key = body[body.rfind(b'"', start, delta.start()) + 1 : delta.start()]
                    texts[key, *indexes].append(delta.span(1))
            else:
                for member in _MEMBER.finditer(body, start, end):
                    texts[member[1], *indexes].append(member.span(2))
        start = end + 1
    for (key, *_), spans in texts.items():
        known = key.decode() in _DELTA_KEYS
        if len(spans) > 1 and (
            known or sum(end - start for start, end in spans) < _LONGEST_DELTA * len(spans)
        ):
            yield spans, b'"'
    if not familiar and len(plain := [line.span(1) for line in _PLAIN_DATA.finditer(body)]) > 1:
        yield plain, b""
