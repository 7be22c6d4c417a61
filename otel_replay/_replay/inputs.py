"""Finds a tape's inputs by kind and name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from otel_replay._boundary import untracked
from otel_replay._redaction import Redactor, has_placeholder
from otel_replay.tape import Input


class Inputs:
    """The inputs that one replay can reach. `redactor` treats a name as the recording did."""

    def __init__(self, inputs: Iterable[Input], redactor: Redactor) -> None:
        self._redactor = redactor
        self._found: defaultdict[tuple[str, str | None], list[Input]] = defaultdict(list)
        self._redacted_kinds: set[str] = set()  # those in which a name holds a placeholder
        for each in inputs:
            self._found[each.kind, each.name].append(each)
            self._found[each.kind, None].append(each)
            if has_placeholder(each.name.encode(errors="replace")):
                self._redacted_kinds.add(each.kind)

    def find(self, kind: str, name: str | None) -> Sequence[Input]:
        """Return those of that kind and name in the order in which they were found. None is any name."""
        if name and (kind, name) not in self._found and kind in self._redacted_kinds:
            with untracked():
                name = self._redactor.text(name)
        return self._found.get((kind, name), ())
