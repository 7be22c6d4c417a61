"""Values that are known to be secret, each with its placeholder, in every spelling they may turn up in."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote_to_bytes

from otel_replay._redaction.literals import Search, searcher
from otel_replay._redaction.names import is_distinctive
from otel_replay._redaction.syntax import ALPHANUMERIC, Edit, encode, starts_word, unescape

_NEEDS_NO_ESCAPING = re.compile(rb"[\w.~-]+")
_LONGEST = 16_384
_FEW = 3  # Up to this many values, `bytes.find` beats building an automaton.
_CHANCE_LENGTH = 10  # A shorter value may lie in a longer word, or in base64, by chance.


class Known:
    """A growing set of secrets. `placeholders` gives the placeholder of each spelling."""

    __slots__ = ("_index", "_sought", "placeholders", "values")

    def __init__(self) -> None:
        self.placeholders: dict[bytes, bytes] = {}
        self.values: dict[bytes, bytes] = {}  # by placeholder, and never inherited
        self._sought: list[bytes] = []
        self._index: tuple[int, Search | None] = (0, None)  # Covers that many of `_sought`.

    def add(self, value: bytes, placeholder: bytes, *, anywhere: bool = True) -> None:
        """Name `value`. A distinctive one is also sought outside the places where credentials stand."""
        # A list of keys has one placeholder for itself and its items, and an item is what a client presents.
        if value and len(value) < len(self.values.setdefault(placeholder, value)):
            self.values[placeholder] = value
        for spelling in _spellings(value):
            if spelling not in self.placeholders:
                self.placeholders[spelling] = placeholder
                if anywhere and len(spelling) <= _LONGEST and is_distinctive(value):
                    self._sought.append(spelling)

    def inherit(self, earlier: Known) -> None:
        """Add the secrets of `earlier`: a key that was rotated or unset is still a secret."""
        self._sought += [value for value in earlier._sought if value not in self.placeholders]
        self.placeholders = earlier.placeholders | self.placeholders

    def find(self, data: bytes) -> list[Edit]:
        """Return the edits that replace each known secret in `data`."""
        sought = self._sought
        if not sought:
            return []
        indexed, search = self._index
        # Rebuilding only after growth by a share keeps the cost of learning many values linear.
        if len(sought) - indexed > _FEW + indexed // 64:
            indexed = len(sought)
            search = searcher(sought[:indexed])
            self._index = indexed, search
        hits = search(data) if search else []
        for index in range(indexed, len(sought)):
            value = sought[index]
            at = data.find(value)
            while at >= 0:
                hits.append((index, at, at + len(value)))
                at = data.find(value, at + len(value))
        if not hits:
            return []
        return [
            (start, end, self.placeholders[sought[index]])
            for index, start, end in hits
            if end - start >= _CHANCE_LENGTH or _stands_alone(data, start, end)
        ]


def _stands_alone(data: bytes, start: int, end: int) -> bool:
    return starts_word(data, start, ALPHANUMERIC) and not data[end : end + 1].isalnum()


def _spellings(value: bytes) -> Iterator[bytes]:
    """Yield `value` as it is, and as URLs, JSON and `repr` would escape it."""
    yield value
    if len(value) > _LONGEST or _NEEDS_NO_ESCAPING.fullmatch(value):
        return
    # The value may itself have been found escaped, to any depth.
    plain = dict.fromkeys([value, unquote_to_bytes(value), unquote_to_bytes(value.replace(b"+", b" "))])
    for _ in range(3):
        value = unescape(value)
        plain[value] = None
    for form in plain:
        text = form.decode("utf-8", "replace")
        yield from (form, quote(form, safe="").encode(), quote(form).encode(), quote_plus(form).encode())
        yield encode(json.dumps(text)[1:-1].replace("/", "\\/"))
        yield encode(re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text)[1:-1]))
        for ascii_only in (True, False):
            for escaped in (text, repr(text)[1:-1]):
                for _ in range(4):
                    yield encode(escaped)
                    escaped = json.dumps(escaped, ensure_ascii=ascii_only)[1:-1]
