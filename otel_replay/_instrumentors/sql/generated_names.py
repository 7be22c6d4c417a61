"""Names that a library makes up for a savepoint or a scratch table, which are others in every run.

A statement's key has a number in the place of each, so a replay's names pair one to one with the recorded
ones. Only a name that the run itself has brought into being is numbered. The database gets the real one.
"""

from __future__ import annotations

import re
from collections import Counter

from otel_replay._boundary import current

_NEW_NAME = {
    "SAVEPOINT": re.compile(r"(?i)SAVEPOINT\W+(s\d+_x\d+|(?=\w*\d)(?=\w*[0-9a-f]{8})\w+)"),
    # A table's name may mean something, so only those of sqlite-utils are taken for made up.
    "CREATE": re.compile(r"(?i)TABLE\W+(t[0-9a-f]{32}|\w+_new_[0-9a-f]{12})\b"),
}
_WITH_A_DIGIT = re.compile(r"\b[^\W\d]++\d\w*+")
_MOST = 1000


class _Names:
    """The names that one run has made up. Each task counts its own, since tasks may run in any order."""

    def __init__(self) -> None:
        self.numbered: dict[str, str] = {}
        self.counts: Counter[str] = Counter()


def numbered(sql: str, verb: str) -> str:
    """Return a statement with `generated_1` and so on for the names that the current run has made up."""
    scope = current()
    if scope is None or scope.session.format < 3:
        return sql
    names = scope.session.state(_Names)
    if verb in _NEW_NAME and (new := _NEW_NAME[verb].search(sql)):
        if max(len(names.numbered), len(names.counts)) >= _MOST:
            names.numbered, names.counts = dict(list(names.numbered.items())[-_MOST // 2 :]), Counter()
        names.counts[scope.task] += 1
        names.numbered[new[1]] = f"generated_{names.counts[scope.task]}"
    known = names.numbered
    return _WITH_A_DIGIT.sub(lambda word: known.get(word[0], word[0]), sql) if known else sql
