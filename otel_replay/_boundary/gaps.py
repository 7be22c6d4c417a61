"""Gaps: what a run does that can't be recorded. Each is warned of while recording, and kept on the tape."""

from __future__ import annotations

import logging
import re
from typing import Self

from otel_replay._boundary import callsite
from otel_replay._boundary.scope import current, untracked

_MOST_WARNINGS = 1000  # in one process
_SITE = re.compile(r"\(([^()]+:\d+ in [^() ]+)\)")

# By framework whose instrumentor has switched itself off, the gap that says so.
tools_off: dict[str, str] = {}

_log = logging.getLogger("otel_replay")
_warned: dict[tuple[str, str], Gap] = {}


class Gap(str):
    """The words in which a tape notes a gap: what happened, where, and the cure.

    `place` is the same for all gaps that count as one, since one line of the program causes them.
    """

    place: tuple[str, str]

    def __new__(cls, what: str, site: str, cure: str) -> Self:
        gap = super().__new__(cls, f"{what}{f' ({site})' if site else ''}. {cure}")
        gap.place = site or what, cure
        return gap

    def warn(self) -> None:
        """Log this gap, unless the process has warned of its place before."""
        if len(_warned) < _MOST_WARNINGS and _warned.setdefault(self.place, self) is self:
            with untracked():
                _log.warning("This run will not replay: %s", str(self))


def note_gap(what: str, cure: str = "") -> None:
    """Say that the calling code does something that the tape can't hold, so that no replay is exact.

    `what` is a clause, such as "a socket to db:6379 was used outside any step". `cure` is a sentence
    that says how to close the gap; by default it is to mark the calling function as a tool.
    """
    scope = current()
    if scope is not None and not scope.root:  # a replay skips what is inside a tool
        scope.session.mark_inexact(Gap(what, callsite.call_site(), cure or tool_cure()))


def tool_cure() -> str:
    """Return the sentence that says how to make a tool of the user's function that is now running."""
    frame = callsite.user_frame()
    name = callsite.function_name(frame.f_code).rpartition("<locals>.")[2] if frame else "<>"
    if name.endswith(">"):  # a module's top level, a lambda or a generator expression
        return "Put this call in a function, and mark that with @otel_replay.tool."
    return f"Mark {name}() with @otel_replay.tool."


def record_again() -> str:
    """Return the advice for a replay that has come to a gap."""
    return f"{tool_cure()} Then record again, which runs the program for real."


def same_site(one: str, other: str) -> bool:
    """Tell whether two messages, such as a gap and a refusal, name the same line of the program."""
    sites = _SITE.findall(one)
    return bool(sites) and sites[-1:] == _SITE.findall(other)[-1:]
