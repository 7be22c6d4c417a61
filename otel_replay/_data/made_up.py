"""The random names that `tempfile` has made up in this process, and which another run won't have."""

from __future__ import annotations

import re
from contextlib import suppress

_MOST_NAMES = 10_000
_LENGTH = 8
_CANDIDATES = re.compile(rf"(?=([a-z0-9_]{{{_LENGTH}}}))")


class Names:
    """The latest of some names from `tempfile`, each without its prefix and suffix."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def add(self, name: str) -> None:
        self._names[name] = None
        if len(self._names) > _MOST_NAMES:
            with suppress(KeyError, RuntimeError):  # another thread is doing the same
                del self._names[next(iter(self._names))]

    def within(self, text: str) -> list[str]:
        """Return those that occur in `text`, in its order."""
        return [name for name in _CANDIDATES.findall(text) if name in self._names] if self._names else []


in_process = Names()
