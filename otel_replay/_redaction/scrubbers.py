"""The user's own patterns and scrubbers.

They are written for plain text, so in JSON they get one decoded string at a time and never the syntax.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from os.path import commonpath

from otel_replay._data.signals import from_signal_handler
from otel_replay._redaction.placeholder_text import PLACEHOLDER_IN_TEXT, placeholder
from otel_replay._redaction.syntax import CONTENT, TYPED, Edit, json_regions
from otel_replay.errors import UsageError

Scrubber = re.Pattern[str] | Callable[[str], str]
_Change = tuple[int, int, str]

CUSTOM = placeholder("custom")
WITHHELD = placeholder("withheld")
_SCALAR = re.compile(
    rb'(?:"([A-Za-z_$.]++|~![\w.:<>]*+)"\s*+:\s*+)?+(?:"(%b)"|(-?\d[\d.eE+-]*+)|(?=[\[{tfnNI-]))' % CONTENT
)
_CHARACTER = re.compile(r"(?s)\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.|.")


def parse(extra: object) -> list[Scrubber]:
    """Check what was given as `redact=`."""
    if extra is None:
        return []
    return [_checked(item) for item in (extra if isinstance(extra, list | tuple) else [extra])]


def _checked(item: object) -> Scrubber:
    """Return one item of `redact=` as a scrubber, or raise `UsageError`."""
    if isinstance(item, str):
        try:
            item = re.compile(item)
        except re.error as error:
            raise UsageError(
                f"redact= got a pattern that is not a regular expression: {error}. "
                "To remove a literal value, pass re.escape(value)."
            ) from None
    if isinstance(item, re.Pattern) and isinstance(item.pattern, str):
        if item.fullmatch(""):
            raise UsageError("redact= got a pattern that matches empty text. Use + where it has * or ?.")
        return item
    if callable(item):
        return item
    raise UsageError(
        "redact= takes a text pattern, a function from str to str, or a list of those, "
        f"not {type(item).__name__}."
    )


def edits(scrubber: Scrubber, data: bytes) -> list[Edit]:
    """Return the edits that a scrubber makes to `data`. In JSON it sees each string and number alone."""
    found: list[Edit] = []
    done = 0
    for start, end in [*json_regions(data), (len(data), len(data))]:
        text = data[done:start].decode("utf-8", "surrogateescape")
        if text.strip() not in ("", "data:") and (changes := _changes(scrubber, text)):
            found += _placed(changes, list(text), done, _bytes)
        for scalar in _SCALAR.finditer(data, start, end):
            found += _in_scalar(scrubber, scalar)
        done = end
    return found


def _in_scalar(scrubber: Scrubber, scalar: re.Match[bytes]) -> list[Edit]:
    """Return the scrubber's edits to one string or number of JSON."""
    key, string, number = scalar.groups()
    if number:
        changes = _changes(scrubber, number.decode())
        return [(*scalar.span(3), json.dumps(_changed(number.decode(), changes)).encode())] if changes else []
    typed = TYPED.match(string or b"")
    if not string or key == b"~!" or (typed and typed["link"]):
        return []
    raw = string.decode("utf-8", "surrogateescape")
    try:
        text = json.loads(f'"{raw}"', strict=False) if "\\" in raw else raw
    except ValueError:
        return [(*scalar.span(2), WITHHELD.encode())]
    changes = _changes(scrubber, text)
    if not changes and key and len(text) < 256 and not PLACEHOLDER_IN_TEXT.fullmatch(text):
        changes = _by_key(scrubber, key.decode(), text)
    if not changes:
        return []
    if typed and (not typed["text"] or changes[0][0] < typed.end()):  # Half a date is no date.
        changes = [(0, len(text), CUSTOM)]
    return list(
        _placed(changes, _CHARACTER.findall(raw), scalar.start(2), lambda new: json.dumps(new)[1:-1].encode())
    )


def _by_key(scrubber: Scrubber, key: str, text: str) -> list[_Change]:
    """A rule for logs may need the name beside the value, as in `"ssn": "..."`."""
    name = f'"{key}": '
    member = name + json.dumps(text, ensure_ascii=False)
    changes = [change for change in _changes(scrubber, member) if change[1] > len(name)]
    if not changes:
        return []
    kept = re.fullmatch(re.escape(name) + r'"([^"\\]*)"', _changed(member, changes))
    return [(0, len(text), kept[1] if kept else CUSTOM)]


def _changes(scrubber: Scrubber, text: str) -> list[_Change]:
    """Return what the scrubber changes in `text`. If it fails, all of the text is withheld."""
    if PLACEHOLDER_IN_TEXT.fullmatch(text):
        return []
    if isinstance(scrubber, re.Pattern):
        # Placeholders are blanked first, or a broad pattern would eat into them on every pass.
        masked = PLACEHOLDER_IN_TEXT.sub(lambda match: "\n" * len(match[0]), text)
        return [(*match.span(), CUSTOM) for match in scrubber.finditer(masked) if match[0].strip("\n")]
    try:
        scrubbed: object = scrubber(text)
    except Exception as error:
        if from_signal_handler(error):
            raise
        scrubbed = None
    if not isinstance(scrubbed, str):
        return [(0, len(text), WITHHELD)]
    if scrubbed == text:
        return []
    head = len(commonpath([text, scrubbed]))
    tail = len(commonpath([text[head:][::-1], scrubbed[head:][::-1]]))
    return [(head, len(text) - tail, scrubbed[head : len(scrubbed) - tail])]


def _changed(text: str, changes: list[_Change]) -> str:
    for start, end, new in reversed(changes):
        text = text[:start] + new + text[end:]
    return text


def _placed(
    changes: list[_Change], characters: list[str], origin: int, spell: Callable[[str], bytes]
) -> Iterator[Edit]:
    """Turn changes to decoded text into edits to the bytes that spell its `characters`."""
    offsets = list(accumulate((len(_bytes(character)) for character in characters), initial=origin))
    for start, end, new in changes:
        yield offsets[start], offsets[end], spell(new)


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
