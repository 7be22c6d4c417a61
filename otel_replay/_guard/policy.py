"""Decides whether the calling code may have a side effect, and refuses it if not."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from otel_replay._boundary import callsite, untracked
from otel_replay._boundary.callsite import Role
from otel_replay._boundary.gaps import record_again, tools_off
from otel_replay._data.modes import Effect
from otel_replay._guard.accounts import on_whose_account
from otel_replay._guard.paths import ProtectedPaths
from otel_replay.errors import Refused
from otel_replay.tape import Tape

_PATIENCE = 2.0  # seconds that the end of a replay waits for a log handler

_numbers = itertools.count()


class Dropped(ConnectionRefusedError):
    """What telemetry gets in place of a connection. Unlike a refusal, it doesn't end the replay."""


class Guard:
    """The guard of one replay. It lets through the effects in `allow`, and calls `refuse` for the rest.

    `mark_inexact` adds a clause to the reasons why the replay is not exact. It raises `Refused` at
    once where `check_tools` would refuse.
    """

    def __init__(
        self,
        allow: frozenset[Effect],
        refuse: Callable[[Refused], NoReturn],
        mark_inexact: Callable[[str], None],
        tape: Tape,
    ) -> None:
        self.mark_inexact = mark_inexact
        self.number, self.closed = next(_numbers), False
        self.in_use = threading.RLock()  # held by a thread that is no part of the replay, but has its files
        self.allow = allow
        self.refuse = refuse
        self.paths = ProtectedPaths(Effect.FILES in allow)
        self._allowed: dict[tuple[Effect, str], str] = {}  # by call site, the first that was let through
        self._tape = tape
        if refusal := self._unskippable_tools():
            raise refusal

    def check_tools(self) -> None:
        """Refuse to go on if the tape may hold tools of a framework whose instrumentor is off here.

        Their bodies would run, and the guard can't see all that a body may do.
        """
        if refusal := self._unskippable_tools():
            self.refuse(refusal)

    def _unskippable_tools(self) -> Refused | None:
        tape = self._tape
        name = next((name for name, gap in tools_off.items() if gap not in tape.gaps), None)
        if name is None or not any(step.kind == "tool" for step in tape.steps):
            return None
        return Refused(
            f"Replay refused to go on without the instrumentor {name}, which does not support this release.\n"
            "  The tools that it recorded would run for real.\n"
            "Install the release that the run was recorded with, or a newer otel-replay."
        )

    def close(self) -> None:
        """Say that the replay has ended."""
        self.closed = True
        with untracked():
            if self.in_use.acquire(timeout=_PATIENCE):
                self.in_use.release()
        self.paths.close()

    def check(self, effect: Effect, action: str) -> None:
        """Return if the calling code may do `action`, and raise if not. Telemetry finds the network down.

        What only `allow` lets through keeps the replay from being exact.
        """
        role = on_whose_account(effect, sys._getframe(1))
        if role is Role.LOOKUP or (role is Role.TELEMETRY and effect is not Effect.NETWORK):
            return
        if effect in self.allow:
            site = callsite.call_site()
            clause = f"--allow {effect} let it {action} for real{f' ({site})' if site else ''}"
            self.mark_inexact(self._allowed.setdefault((effect, site), clause))
        elif role is Role.TELEMETRY:
            raise Dropped("otel-replay drops telemetry during a replay")
        else:
            self.refuse(Refused(_message(effect, action)))


def _message(effect: Effect, action: str) -> str:
    site = callsite.call_site()
    return (
        f"Replay refused to {action}{f'   ({site})' if site else ''}\n"
        "  The tape does not cover this call, so it would have happened for real.\n"
        f"{record_again()}\n"
        f'--allow {effect}, or allow=["{effect}"], makes it happen again, for real.'
    )
