"""What a replay's program was told by the tape, and would not have been told by this machine.

Whoever wrote the tape chose these values. So they may not choose where a live call goes, what Python
loads, or what a child process finds in its environment.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from otel_replay._boundary.session import Session

# The variables that a marked test or its fixtures have set or deleted, which a tape has no say in.
chosen_by_test: set[str] = set()
# Each is told of a call that is about to run for real: its replay, its kind, and a request's host and port.
before_live: list[Callable[[Session, str, tuple[str, int | None] | None], None]] = []


class Supplied:
    """The values that one replay has taken from its tape, and where this machine has its own."""

    def __init__(self) -> None:
        self.values: set[tuple[str, str]] = set()
        self.addresses: set[str] = set()  # the names of those that are addresses or paths
        self.replaced: set[tuple[str, str]] = set()  # this machine's address, and the recorded one
        self.variables: dict[str, str] = {}  # this machine's, from before the program could change them
        self.files: set[str] = set()  # the real paths of those that the program has read
        self.allows_effects = False  # `allow` lets through calls of which nobody asks where they go

    def source_of(self, text: str) -> str | None:
        """Return the variable that `text` seems to be made from: one is a whole part of the other."""
        found = (name for name, value in self.values.copy() if is_part(value, text) or is_part(text, value))
        return min(found, default=None)


def lasting(session: Session) -> Session:
    """Return the session whose state lasts for a whole replay, from before the program's imports."""
    return session.background.session if session.background else session


def supplied(session: Session) -> Supplied:
    """Return what the replay that `session` belongs to has supplied."""
    return lasting(session).state(Supplied)


def is_part(part: str, whole: str) -> bool:
    """Tell whether `part` stands in `whole`, in any case, and not as a piece of a longer word."""
    part, whole = part.strip().lower(), whole.lower()
    if not part or part not in whole:
        return False
    before, after = (r"(?<![^\W_])" * part[0].isalnum(), r"(?![^\W_])" * part[-1].isalnum())
    return re.search(before + re.escape(part) + after, whole) is not None
