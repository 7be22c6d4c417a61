"""What holds for every run of a process: the secrets in its environment and the user's own scrubbers."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from otel_replay._redaction import places, scrubbers
from otel_replay._redaction.known import Known
from otel_replay._redaction.names import (
    holds_secret,
    is_distinctive,
    is_secret_variable,
    is_stand_in,
    may_be_secret,
)
from otel_replay._redaction.placeholder_text import has_placeholder, placeholder
from otel_replay._redaction.scan import scan
from otel_replay._redaction.syntax import Edit, decode, encode
from otel_replay._redaction.tokens import is_signed

_PATH = re.compile(
    rb"(?:~|\.{0,2}|[A-Z]:)(?:[/\\][\w .-]+)+\.\w{2,4}|/(?:run|etc|var|home|tmp|Users)/[\w./-]+"
)
_ITEM = re.compile(rb'"((?:[^"\\]|\\.)+)"')
_WORD = re.compile(rb"([^\s,:]+)")
_URL = re.compile(rb"([a-z][a-z\d+]{1,30}):///?(?=.)")
_MOST_SETTINGS = 1000

# The secrets in the variables that the program has read, each with its placeholder. They need not be in the
# environment: settings also come from files.
_in_settings: dict[bytes, bytes] = {}


class Rules:
    """The process's rules. `extra` is the user's: a pattern, a function of text, or a list of those."""

    def __init__(self, extra: object = None, environ: Mapping[str, str] = os.environ) -> None:
        self.scrubbers = scrubbers.parse(extra)
        self._environ = environ
        # Going through os.environ decodes every entry. The dict behind it compares in under a microsecond.
        self._raw: Mapping[Any, Any] = getattr(environ, "_data", environ)
        self._state: tuple[dict[Any, Any] | None, int, Known] = (None, 0, Known())

    def environment(self) -> Known:
        """The secrets that the environment and the program's settings hold now, or held earlier."""
        seen, count, known = self._state
        if self._raw != seen or count != len(_in_settings):
            seen, settings, earlier, known = dict(self._raw), _in_settings.copy(), known, Known()
            for secret, replacement in settings.items():
                known.add(secret, replacement)
            for name in sorted(self._environ):
                _learn(known, name, encode(self._environ.get(name, "")).strip())
            known.inherit(earlier)
            self._state = seen, len(settings), known
        return known


@lru_cache(maxsize=1024)
def storable(name: str, value: str, secret: bool) -> str:
    """Return a variable's value with placeholders for its secrets, which every run removes from now on.

    With `secret`, the whole value is one, whatever the name says.
    """
    data = encode(value)
    is_whole = secret or (holds_secret(name, data.strip()) and not _PATH.fullmatch(data))
    if is_whole and has_placeholder(data):
        return value
    if is_signed(data):  # a run's redactor keeps its claims, which programs read
        if len(_in_settings) < _MOST_SETTINGS:
            _in_settings.setdefault(data, placeholder(name).encode())
        return value
    edits = [edit for edit in _inside(name, data) if not has_placeholder(data[edit[0] : edit[1]])]
    if is_whole and (url := _URL.match(data)):  # a client has to be able to parse what is left
        if not edits or url[1].startswith(b"http"):
            edits = [(url.end(), len(data), placeholder(name).encode())]
    elif is_whole:
        edits = _items(name, data) or [(0, len(data), placeholder(name).encode())]
    elif not edits and not has_placeholder(data) and may_be_secret(name, data):
        return placeholder(name)  # it is too unsure to be removed from anything else
    kept, at = b"", 0
    for start, end, replacement in sorted(edits):
        if len(_in_settings) < _MOST_SETTINGS and not is_stand_in(data[start:end]):
            first = _in_settings.setdefault(data[start:end].strip(), replacement)
            # Two variables with one key get one placeholder. Two weak passwords may be equal by chance.
            replacement = first if is_distinctive(data[start:end]) else replacement
        kept, at = kept + (data[at:start] + replacement if start >= at else b""), max(at, end)
    return decode(kept + data[at:])


def _learn(known: Known, name: str, value: bytes) -> None:
    """Add the secrets in one environment variable to `known`."""
    if has_placeholder(value):
        return
    if is_secret_variable(name) and not is_stand_in(value) and not _PATH.fullmatch(value):
        known.add(value, placeholder(name).encode())
        for item in value.split(b",") if name.upper().endswith("KEYS") else ():
            known.add(item.strip(), placeholder(name).encode())
    for start, end, replacement in _inside(name, value):
        known.add(value[start:end], replacement)


def _items(name: str, value: bytes) -> list[Edit]:
    """Find the secrets in a list such as API_KEYS, where each may have a plain word, as in "key:acme"."""
    is_json = value.startswith((b'["', b'{"', b'[ "', b'{ "'))
    if not is_json and not (name.upper().endswith("S") and b"," in value):
        return []
    found = list((_ITEM if is_json else _WORD).finditer(value))
    words = set()
    for one, other in itertools.pairwise(found):
        if b":" in value[one.end() : other.start()] and is_distinctive(one[1]) != is_distinctive(other[1]):
            words.add(other if is_distinctive(one[1]) else one)
    secrets = [each for each in found if each not in words]
    return [(*each.span(1), placeholder(f"{name}_{n}").encode()) for n, each in enumerate(secrets, 1)]


def _inside(name: str, value: bytes) -> list[Edit]:
    """Find the secrets in a value: DATABASE_URL holds a password, and OTEL_EXPORTER_OTLP_HEADERS a key."""
    return [
        (start, end, placeholder(name if end - start == len(value) else f"{name}_{kind}").encode())
        for start, end, kind in dict.fromkeys([*scan(value), *places.in_setting(name, value)])
    ]
