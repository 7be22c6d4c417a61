"""One native pass finds the few places where a secret could be. Only those get a closer look."""

from __future__ import annotations

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from otel_replay.redaction import fields, shapes
from otel_replay.redaction.syntax import Found

# Case, `-` against `_`, and the characters that can end a name are folded away, so that one literal
# covers `X-Auth-Token:` and `auth_token"` while `max_tokens` is no hit at all.
_NAME_ENDINGS = b"\"'\\=:>,;|\t\r\n"
_FOLD = bytes.maketrans(b"-" + _NAME_ENDINGS, b"_" + b" " * len(_NAME_ENDINGS)).lower()

_FINDERS: dict[bytes, shapes.Finder] = {**shapes.FINDERS, **dict.fromkeys(fields.STEMS, fields.find)}
_BY_INDEX = list(_FINDERS.values())
_hits = BytesAhoCorasick(
    [literal.translate(_FOLD) for literal in _FINDERS],
    matchkind=MatchKind.LeftmostLongest,
    implementation=Implementation.DFA,
).find_matches_as_indexes


def scan(data: bytes) -> list[Found]:
    """The secrets in `data` that show by their shape or their name. They may overlap."""
    found: list[Found] = []
    skip_from = skip_to = 0
    for index, at, _ in _hits(data.translate(_FOLD)):
        if skip_from <= at < skip_to:
            continue
        for secret in _BY_INDEX[index](data, at):
            found.append(secret)
            skip_from, skip_to, _kind = secret
    return found
