"""Decides whether the calling code may have a side effect, and refuses it if not."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NoReturn

from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role
from otel_replay._data.modes import Effect
from otel_replay._guard.paths import ProtectedPaths
from otel_replay.errors import Refused

# What these do on their own account is part of running or examining the program, not of the program.
_TOOLS = (
    *("_pytest", "pytest_cov", "xdist", "execnet", "hypothesis", "coverage"),
    *("ipykernel", "IPython.core.history", "multiprocessing.resource_tracker", "uuid"),
)
_LOGGERS = ("logging", "loguru")


class Dropped(ConnectionRefusedError):
    """What telemetry gets in place of a connection. Unlike a refusal, it doesn't end the replay."""


class Guard:
    """The guard of one replay. It lets through the effects in `allow`, and calls `refuse` for the rest.

    `mark_inexact` adds a clause to the reasons why the replay is not exact.
    """

    def __init__(
        self,
        allow: frozenset[Effect],
        refuse: Callable[[Refused], NoReturn],
        mark_inexact: Callable[[str], None],
    ) -> None:
        self.mark_inexact = mark_inexact
        self.allow = allow
        self.refuse = refuse
        self.paths = ProtectedPaths()
        self.accepted: set[object] = set()  # connections that others made to the replayed program

    def close(self) -> None:
        """Say that the replay has ended."""
        self.paths.close()

    def check(self, effect: Effect, action: str) -> None:
        """Return if the calling code may do `action`, and raise if not. Telemetry finds the network down."""
        if effect in self.allow:
            return
        role = _on_whose_account(effect)
        if role is Role.TELEMETRY and effect is Effect.NETWORK:
            raise Dropped("otel-replay drops telemetry during a replay")
        if role not in (Role.LOOKUP, Role.TELEMETRY):
            self.refuse(Refused(_message(effect, action)))


def _on_whose_account(effect: Effect) -> Role:
    """Return the role of the code that wants the effect: the program's, a tool's or telemetry's."""
    innermost = frame = sys._getframe(2)
    role, _ = callsite.caller(innermost)
    if role in (Role.LOOKUP, Role.TELEMETRY):
        return role
    # A tool counts only if it acted itself: pytest is also at the bottom of every test's stack.
    own_account = True
    while True:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        users = callsite.origin(frame).role is Role.USER
        if own_account and not users and (package in _TOOLS or module in _TOOLS):
            return Role.LOOKUP
        if package in _LOGGERS and not users and effect is Effect.NETWORK:
            # A handler of the user's own may send its records too.
            emitting = frame.f_code.co_name in ("emit", "handle")
            if emitting and frame.f_code.co_qualname != "Logger.handle":
                return Role.TELEMETRY
            if own_account:
                return Role.TELEMETRY
        if users or not (package in sys.stdlib_module_names or package.startswith(("otel_replay", "wrapt"))):
            own_account = False
        if frame.f_back is None:
            return role
        frame = frame.f_back


def _message(effect: Effect, action: str) -> str:
    where = callsite.call_site()
    return (
        f"Replay refused to {action}{f'   ({where})' if where else ''}\n"
        "  The tape does not cover this call, so it would have happened for real.\n"
        "Mark the function that makes it with @otel_replay.tool and record again. "
        f'To let it happen: --allow {effect}, or allow=["{effect}"].'
    )
