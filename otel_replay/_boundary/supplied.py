"""What a replay's program was told by the tape, and would not have been told by this machine.

Whoever wrote the tape chose these values. So they may not choose where a live call goes, what Python
loads, or what a child process finds in its environment.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from urllib.parse import unquote

from otel_replay._boundary.session import Session

# The variables that a marked test or its fixtures have set or deleted, which a tape has no say in.
chosen_by_test: set[str] = set()
# By variable, the URLs that any tape has supplied. A client that was given one may outlive its replay.
earlier_addresses: dict[str, str] = {}
# Each is told of a call that is about to run for real: its replay, its kind, and a request's host and port.
before_live: list[Callable[[Session, str, tuple[str, int | None] | None], None]] = []

# PROVIDER=openai is part of these by no one's design.
VENDORS = re.compile(r"api\.(?:openai|anthropic|groq|cohere|deepseek)\.com|api\.mistral\.ai|openrouter\.ai")


class Supplied:
    """The values that one replay has taken from its tape, by the name of their variable."""

    def __init__(self) -> None:
        self.values: set[tuple[str, str]] = set()
        self.addresses: set[str] = set()  # the names of those that are addresses or paths
        self.replaced: set[tuple[str, str]] = set()  # this machine's address, and the recorded one
        self.allows_effects = False  # `allow` lets through calls of which nobody asks where they go

    def source_of(self, text: str) -> str | None:
        """Return the variable that `text` seems to be made from: one is a whole part of the other."""
        found = (name for name, value in self.values.copy() if is_part(value, text) or is_part(text, value))
        return min(found, default=None)

    def leading_to(self, host: str, port: int | None) -> str | None:
        """Return the variable whose supplied value may have chosen that server."""
        values = [*self.values.copy(), *earlier_addresses.items()]
        return min(
            (name for name, value in values if _leads_to(name, value, host.lower(), port)), default=None
        )


def _leads_to(name: str, value: str, host: str, port: int | None) -> bool:
    """Tell whether a value holds the server's address, or is a part of it, however it is spelled."""
    value = "".join(unicodedata.normalize("NFKC", unquote(value)).lower().split()).replace("\u3002", ".")
    if value.isdecimal():
        return "PORT" in name.upper() and value.lstrip("0") == str(port)
    if not value.isascii():
        if "xn--" in host:
            return True
        value = value.encode("ascii", "ignore").decode()
    ports = re.findall(rf"(?<![a-z\d]){re.escape(host)}(?![a-z\d])\]?(?::0*(\d+)(?=$|[/,?#\"]))?", value)
    if host and any(given in ("", str(port)) or port is None for given in ports):
        return True
    return is_part(value, host) and not VENDORS.fullmatch(host)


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
