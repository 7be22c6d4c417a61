"""Tokens against cross-site request forgery.

They are secret, but a program only hands them on, and a framework's check of one is answered from the tape.
So a replay that has a placeholder for one misses nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from otel_replay._redaction.placeholder_text import PLACEHOLDER, PREFIX
from otel_replay._redaction.syntax import Found

# The end of a name and what leads to its value: in JSON, a form, a part of a form, or an HTML element.
_NAMED = (
    rb"(?i:csrf(?:middleware|[_-])?token)"
    rb"""(?:\\*+["']? ?[:=] ?(?:\\*+["'])?|\\*+"(?:\r\n|\\+r\\+n){2}"""
    rb"""|\\*+["'][^<>]{0,80}? (?:value|content)=\\*+["'])"""
)
_TOKEN = re.compile(_NAMED + rb"(?!%b)([\w.-]{32,200}+)(?![\w:%%+/=-])" % PREFIX)
_LOST = re.compile(rb"%b(?:SENT_)?CSRF__|%b%b" % (PREFIX, _NAMED, PLACEHOLDER.pattern))


def find(data: bytes, at: int) -> Iterable[Found]:
    """Return the token whose name has `csrf` at `at`, if there is one."""
    found = _TOKEN.match(data, at)
    return [(*found.span(1), "csrf")] if found else ()


def left_out(data: bytes) -> bytes:
    """Return redacted data without the placeholders of such tokens, for a count of what it has lost."""
    return _LOST.sub(b"", data) if PREFIX in data else data
