"""Text that a model streams a few characters at a time, put back together so that a secret shows."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from otel_replay._redaction.syntax import CONTENT, Edit

_Spans = list[tuple[int, int]]

_DELTA_KEYS = (
    *(b"content", b"text", b"delta", b"arguments", b"partial_json", b"thinking", b"reasoning", b"refusal"),
    *(b"reasoning_content", b"transcript", b"response", b"completion", b"generation", b"outputText"),
    *(b"input", b"value", b"tool_plan", b"answer"),
)
# The opening of a delta, and its text. That is only looked at, since the next opening may lie inside it.
_DELTA = re.compile(rb'"((?:%b)": ?)"(?=(%b))' % (b"|".join(_DELTA_KEYS), CONTENT))
_MEMBER = re.compile(rb'"(\w{1,40})": ?"(%b)"' % CONTENT)
_INDEX = re.compile(rb'ndex": ?(\d+)')
_LATER_INDEX = re.compile(rb'x": ?[1-9]')  # Starting at the rare x of "index" makes this quick.
_STREAM = re.compile(rb'\s*(?:(?:data|event|id|retry)?:|\{.*\}\r?\n\s*\{|\[\{\s*"candidates")')
_PLAIN_DATA = re.compile(rb"(?m)^data: ?+(?![{\[])([^\r\n]*)")
# These events repeat in full what the deltas said.
_SUMMARY = re.compile(rb'"type": ?"response\.[\w.]*(?:done|completed|incomplete|failed|created|progress)"')
_LONGEST_DELTA = 24  # On average, under a key that no known provider uses. Longer strings are records.


def is_stream(body: bytes) -> bool:
    return _STREAM.match(body) is not None


def edits(body: bytes, redact: Callable[[list[bytes]], list[bytes]]) -> list[Edit]:
    """The edits to `body` that redact each of its texts as a whole."""
    deltas = _DELTA.findall(body)
    indexed = _LATER_INDEX.search(body) is not None
    familiar = 6 * len(deltas) > body.count(b"\n", 0, 20_000)
    # The usual stream has one text and no secret, which shows without taking its events apart.
    if familiar and not indexed and len({opening for opening, _ in deltas}) == 1:
        whole = [b'"%b"' % b"".join([text for _, text in deltas])]
        if redact(whole) is whole:
            return []
    found: list[Edit] = []
    for spans, quote in _known_texts(body, indexed) if familiar else _unknown_texts(body):
        if len(spans) < 2:
            continue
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


def _known_texts(body: bytes, indexed: bool) -> Iterator[tuple[_Spans, bytes]]:
    """The pieces of each text. Choices and tool calls interleave, and their indexes tell them apart."""
    texts: defaultdict[tuple[object, ...], _Spans] = defaultdict(list)
    summarised = b'"response.' in body[:200]
    line = line_end = 0
    indexes: list[bytes] = []
    for delta in _DELTA.finditer(body):
        start = delta.end()
        if (indexed or summarised) and start > line_end:
            line, line_end = body.rfind(b"\n", 0, start) + 1, body.find(b"\n", start) % (len(body) + 1)
            indexes = _INDEX.findall(body, line, line_end)
        if not (summarised and _SUMMARY.search(body, line, min(line + 80, line_end))):
            texts[delta[1], *indexes].append(delta.span(2))
    return ((spans, b'"') for spans in texts.values())


def _unknown_texts(body: bytes) -> Iterator[tuple[_Spans, bytes]]:
    texts: defaultdict[bytes, _Spans] = defaultdict(list)
    for member in _MEMBER.finditer(body):
        texts[member[1]].append(member.span(2))
    for key, spans in texts.items():
        if key in _DELTA_KEYS or sum(end - start for start, end in spans) < _LONGEST_DELTA * len(spans):
            yield spans, b'"'
    if b"data:" in body:  # which is much quicker to find than the start of each line
        yield [line.span(1) for line in _PLAIN_DATA.finditer(body)], b""
