"""Whether two redacted requests differ only in a secret."""

from __future__ import annotations

import re

from otel_replay._redaction.placeholder_text import PLACEHOLDER, PREFIX

_ONE_VALUE = re.compile(rb'[^\s"\\]{0,4096}')
_CONTEXT = 24


def differing_secrets(recorded: bytes, now: bytes) -> list[tuple[bytes, bytes]] | None:
    """Pair each placeholder with the word in its place on the other side. None if anything else differs.

    Recording and replay don't always know the same secrets: a variable is unset on one machine, or is
    `postgres`, which is removed from a password field but not from a sentence.
    """
    if PREFIX not in recorded and PREFIX not in now:
        return None
    sides = recorded, now
    spans = [_placeholder_spans(recorded), _placeholder_spans(now)]
    at = [0, 0]
    pairs: list[tuple[bytes, bytes]] = []
    while True:
        for side in (0, 1):
            while spans[side][-1][0] < at[side]:
                spans[side].pop()
        ahead = [spans[side][-1][0] - at[side] for side in (0, 1)]
        same = min(ahead)
        if recorded[at[0] : at[0] + same] != now[at[1] : at[1] + same]:
            return None
        at = [at[0] + same, at[1] + same]
        here = [side for side in (0, 1) if ahead[side] == same and len(spans[side]) > 1]
        if not here:
            return pairs if at == [len(recorded), len(now)] else None
        if len(here) == 2:
            at = [spans[side].pop()[1] for side in (0, 1)]
            continue
        this, other = here[0], 1 - here[0]
        start, at[this] = spans[this].pop()
        following = sides[this][at[this] : min(at[this] + _CONTEXT, spans[this][-1][0])]
        word = _ONE_VALUE.match(sides[other], at[other])
        limit = word.end() if word else at[other]
        end = sides[other].find(following, at[other], limit + len(following)) if following else limit
        if end < 0:
            return None
        pairs.append((sides[this][start : at[this]], sides[other][at[other] : end]))
        at[other] = end


def _placeholder_spans(data: bytes) -> list[tuple[int, int]]:
    """Return where the placeholders are, the next one last, after an empty span for the end."""
    return [*(match.span() for match in PLACEHOLDER.finditer(data)), (len(data), len(data))][::-1]
