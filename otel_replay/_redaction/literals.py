"""Finds many literals in one native pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ahocorasick

# Returns each hit as the literal's index, its start and its end.
Search = Callable[[bytes], list[tuple[int, int, int]]]

_COMMON_LAST = b"kvbywgpfmucdlhrsnioate "  # by their frequency in English


def searcher(literals: Sequence[bytes]) -> Search:
    """Return a search for the leftmost and then longest of `literals`. Its hits don't overlap.

    There has to be at least one literal.
    """
    automaton = ahocorasick.Automaton()
    # For each byte it tries the literals' beginnings in the order of their adding, so likely ones go first.
    latest_first = reversed(list(enumerate(literals)))
    for index, literal in sorted(latest_first, key=lambda pair: -_COMMON_LAST.find(pair[1][:1])):
        automaton.add_word(literal.decode("latin-1"), (index, len(literal)))  # it searches text only
    automaton.make_automaton()

    def search(data: bytes) -> list[tuple[int, int, int]]:
        # Its own `iter_long` misses a literal that lies inside the beginning of a longer one.
        every = list(automaton.iter(data.decode("latin-1")))
        if not every:
            return []
        hits, free_from = [], 0
        for start, negative_size, index in sorted([(last + 1 - n, -n, index) for last, (index, n) in every]):
            if start >= free_from:
                free_from = start - negative_size
                hits.append((index, start, free_from))
        return hits

    return search
