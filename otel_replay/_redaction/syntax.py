"""Edits to bytes, and just enough JSON to keep an edit from breaking a document or a fragment of one."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import orjson

Edit = tuple[int, int, bytes]  # start, end, replacement
Found = tuple[int, int, str]  # start, end, kind of secret

CONTENT = rb'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
STRING = re.compile(b'"(' + CONTENT + b')"')
_JSON_TOKENS = rb'(?:"' + CONTENT + rb'"|[\s,:{}\[\]]++|-?\d[\d.eE+-]*+|true|false|null|NaN|-?Infinity)'
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?(?=\s*+[\[\]{}",])' + _JSON_TOKENS + b"++")
_JSON_LINE = re.compile(rb"(?m)^(?:data: ?)?([\[{].*)")
_DOUBLE_QUOTE = re.compile(rb'(?<!\\)(\\*+)"|\n')
_SINGLE_QUOTE = re.compile(rb"""(?<!\\)(\\*+)'|\n|"(?=\s*+(?:[,:\]}]|\Z))""")
_ESCAPE = re.compile(rb"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.")
_ESCAPED_GAP = re.compile(rb"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|\\x[0-9a-f]{2}|%[0-9A-F]{2}|\[[\d;]{1,5}m)\Z")
# The codec writes a typed scalar as the string "~!KIND text".
TYPED = re.compile(rb"~!(?:(?P<text>bytes|latin1|str)|(?P<link>ref|id|lacks)|[\w.]+) ")
_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_NAME_END = re.compile(rb".[\w-]{0,64}")
_ESCAPE_TAIL = re.compile(rb"[nrt]|u[0-9a-fA-F]{4}")
WORD = frozenset(_NAME_CHARACTERS)
ALPHANUMERIC = WORD - frozenset(b"_-")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def unescape(content: bytes) -> bytes:
    """What the inside of a JSON string says. Anything else comes back as it is."""
    try:
        return encode(json.loads(b'"' + content + b'"', strict=False))
    except ValueError:
        return content


def starts_word(data: bytes, at: int, word: frozenset[int] = WORD) -> bool:
    """Whether a word begins at `at`. The `n` of an escaped newline is no part of one."""
    return at == 0 or data[at - 1] not in word or _ESCAPED_GAP.search(data, max(0, at - 7), at) is not None


def name_around(data: bytes, at: int) -> tuple[int, int]:
    """Where the field name that has a character at `at` starts and ends."""
    if data[at] in b"?&":
        at += 1
    before = data[max(0, at - 64) : at]
    start = at - len(before) + len(before.rstrip(_NAME_CHARACTERS))
    if data[start - 1 : start] == b"\\" and (escape := _ESCAPE_TAIL.match(data, start, at)):
        start = escape.end()
    tail = _NAME_END.match(data, at)
    end = tail.end() if tail else at
    return start, end


def is_json_value(data: bytes) -> bool:
    if b"\n" in data:
        return False
    try:
        orjson.loads(data)
    except ValueError:
        return False
    return True


def json_regions(data: bytes) -> list[tuple[int, int]]:
    """The stretches of `data` that are JSON: all of it, or the lines of an event stream."""
    if _JSON.fullmatch(data):
        return [(0, len(data))]
    return [line.span(1) for line in _JSON_LINE.finditer(data) if _JSON.fullmatch(data, *line.span(1))]


def keep_json_valid(data: bytes, edits: list[Edit]) -> list[Edit]:
    """Confine edits that fall in JSON to the inside of its strings, and to whole escapes."""
    spans = list(_editable(data))
    starts = [start for start, _, _ in spans]
    escapes = {
        inside: escape.span()
        for start, end, quoted in (spans[i] for i in _touched(starts, edits))
        if quoted
        for escape in _ESCAPE.finditer(data, start, end)
        for inside in range(escape.start() + 1, escape.end())
    }
    kept: list[Edit] = []
    for edit in edits:
        start, end, replacement = edit
        touched = [spans[i] for i in _touched(starts, [edit])]
        if touched and not touched[0][2] and start < touched[0][1] and not touched[-1][2]:
            kept.append(edit)  # Plain text, which at most quotes some JSON whole.
            continue
        for low, high, _ in touched:
            low, high = max(low, start), min(high, end)
            if low < high:
                low, high = escapes.get(low, (low, low))[0], escapes.get(high, (high, high))[1]
                kept.append((max(low, kept[-1][1]) if kept else low, high, replacement))
    return kept


def _touched(starts: list[int], edits: list[Edit]) -> list[int]:
    found: set[int] = set()
    for start, end, _ in edits:
        found.update(range(max(0, bisect_right(starts, start) - 1), bisect_right(starts, end - 1)))
    return sorted(found)


def _editable(data: bytes) -> Iterator[tuple[int, int, bool]]:
    """Yield each stretch that an edit may touch, and whether it is the inside of a JSON string."""
    done = 0
    for start, end in json_regions(data):
        if done < start:
            yield done, start, False
        for string in STRING.finditer(data, start, end):
            yield *string.span(1), True
        done = end
    if done < len(data):
        yield done, len(data), False


def apply(parts: list[bytes], edits: list[Edit]) -> list[bytes]:
    """Make ordered edits to the concatenation of `parts`. A replacement goes in the part where it starts."""
    data = b"".join(parts)
    edited = []
    done = index = 0
    for limit in accumulate(map(len, parts)):
        pieces = []
        while index < len(edits) and (edits[index][0] < limit or limit == len(data)):
            start, end, replacement = edits[index]
            pieces += [data[done:start], replacement]
            done = end
            index += 1
        pieces.append(data[done:limit])
        done = max(done, limit)
        edited.append(b"".join(pieces))
    return edited


def closing_quote(data: bytes, start: int, quote: bytes) -> int | None:
    """Where the string ends that `quote`, with the backslashes that escape it, opened just before `start`."""
    depth = len(quote) - 1
    if quote.endswith(b"'"):
        for match in _SINGLE_QUOTE.finditer(data, start):
            if match[1] is None:
                return None
            # JSON doubles the backslash of a repr's \' but not the quote, so go by what follows.
            if len(match[1]) <= depth or data[match.end() : match.end() + 1] in b',)]} \n"':
                return match.end() - len(quote)
        return None
    for match in _DOUBLE_QUOTE.finditer(data, start):
        if match[1] is None:
            return None
        # Each level of nesting turns n backslashes before a quote into 2n + 1.
        backslashes = len(match[1]) % (2 * depth + 2)
        if backslashes == depth:
            return match.end() - len(quote)
        if backslashes != 2 * depth + 1:
            return None  # The string around this one ended first.
    return None
