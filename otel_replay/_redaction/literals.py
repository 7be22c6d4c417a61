"""Finds many literals in one pass: natively, or with `re` where ahocorasick-rs has no wheel."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

# Returns each hit as the literal's index, its start and its end.
Search = Callable[[bytes], list[tuple[int, int, int]]]


def searcher(literals: Sequence[bytes], *, short: bool) -> Search:
    """Return a search for the leftmost and then longest of `literals`. Its hits don't overlap.

    `short` promises a few short literals, and builds a quicker automaton. For one long, repetitive
    literal that would take seconds.
    """
    try:
        from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind
    except ImportError:
        return _by_pattern(literals)
    automaton = Implementation.DFA if short else Implementation.ContiguousNFA
    return BytesAhoCorasick(literals, MatchKind.LeftmostLongest, automaton).find_matches_as_indexes


def _by_pattern(literals: Sequence[bytes]) -> Search:
    """Return a slower search that gives the same hits."""
    indexes = {literal: index for index, literal in reversed(list(enumerate(literals)))}
    pattern = re.compile(b"|".join(map(re.escape, sorted(indexes, key=len, reverse=True))))
    return lambda data: [(indexes[hit[0]], *hit.span()) for hit in pattern.finditer(data)]
