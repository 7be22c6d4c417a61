"""One native pass finds the few places where a secret could be. Only those get a closer look."""

from __future__ import annotations

from functools import cache

from otel_replay._redaction import fields, places, shapes, tables, tokens
from otel_replay._redaction.literals import Search, searcher
from otel_replay._redaction.syntax import Found

# Case, `-` against `_`, and the characters that can end a name are folded away, so that one literal
# covers `X-Auth-Token:` and `auth_token"` while `max_tokens` is no hit at all.
_NAME_ENDINGS = b"\"'\\=:>,;|\t\r\n"
_FOLD = bytes.maketrans(b"-" + _NAME_ENDINGS, b"_" + b" " * len(_NAME_ENDINGS)).lower()

_OLDER = shapes.FINDERS | dict.fromkeys(fields.STEMS, fields.find)
# Tapes of formats 1 and 2 were written without these, and a replay has to redact as their recording did.
_NEWER: list[tuple[bytes, shapes.Finder]] = [
    *shapes.NEWER_FINDERS.items(),
    *((stem, fields.in_mapping) for stem in fields.PLURALS),
    *places.FINDERS.items(),
    *tokens.FINDERS.items(),
]


@cache
def _prefilter(older: bool) -> tuple[Search, list[list[shapes.Finder]]]:
    """Return the search for the literals, and the finders of each."""
    finders: dict[bytes, list[shapes.Finder]] = {}
    for literal, finder in [*_OLDER.items(), *(() if older else _NEWER)]:
        finders.setdefault(literal.translate(_FOLD), []).append(finder)
    return searcher(list(finders)), list(finders.values())


def scan(data: bytes, *, older: bool = False) -> list[Found]:
    """The secrets in `data` that show by their shape or their name. They may overlap.

    With `older`, they are those that tapes of formats 1 and 2 lost.
    """
    found: list[Found] = []
    skip_from = skip_to = next_table = 0
    hits, finders = _prefilter(older)
    for index, at, _ in hits(data.translate(_FOLD)):
        # Going over the same stretch from each hit inside it would take quadratic time.
        if skip_from <= at < skip_to:
            continue
        for finder in finders[index]:
            if secrets := list(finder(data, at)):
                found += secrets
                skip_from, skip_to = secrets[0][0], secrets[-1][1]
            elif finder is fields.find and at >= next_table:
                cells, next_table = tables.find(data, at)
                found += cells
    return found
