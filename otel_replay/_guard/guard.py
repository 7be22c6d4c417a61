"""Stops the side effects of a replay that no instrumentor covers.

It watches Python's audit events and a few calls that raise none. Native code can go around all of those,
so this protects against accidents and is no sandbox.
"""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import wrapt

from otel_replay._boundary import Patcher, callsite, guarding
from otel_replay._boundary.callsite import Role
from otel_replay._guard import calls, files
from otel_replay.errors import Refused, UsageError

KINDS = ("network", "processes", "files")

# What these do on their own account is part of running or examining the program, not of the program.
_TOOLS = (
    *("_pytest", "pytest_cov", "xdist", "execnet", "hypothesis", "coverage"),
    *("ipykernel", "IPython.core.history", "multiprocessing.resource_tracker", "uuid"),
)
_LOGGERS = ("logging", "loguru")

_lock = threading.Lock()
_patcher: Patcher | None = None
_hooked = False
_watched: dict[str, Callable[..., None]] = {}


class Guard:
    """The guard of one replay. `refuse` remembers the error and raises."""

    def __init__(self, allow: frozenset[str], refuse: Callable[[Refused], NoReturn]) -> None:
        if unknown := sorted(allow.difference(KINDS)):
            raise UsageError(f"There is no {unknown[0]!r} to allow. Choose from {', '.join(KINDS)}.")
        self.allow = allow
        self.refuse = refuse
        self.files = files.Files()
        self.accepted: set[object] = set()  # Connections that others made to the replayed program.

    def check(self, kind: str, action: str) -> None:
        """Return if the calling code may do `action`. Telemetry finds the network down."""
        if kind in self.allow:
            return
        role = _on_whose_account(kind)
        if role is Role.TELEMETRY and kind == "network":
            raise calls.Dropped("otel-replay drops telemetry during a replay")
        if role not in (Role.LOOKUP, Role.TELEMETRY):
            self.refuse(Refused(_message(kind, action)))


def _on_whose_account(kind: str) -> Role:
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
        if package in _LOGGERS and not users and kind != "processes":
            # A handler of the user's own may rotate its files too.
            emitting = frame.f_code.co_name in ("emit", "handle", "doRollover")
            if emitting and frame.f_code.co_qualname != "Logger.handle":
                return Role.TELEMETRY
            if own_account:
                return Role.TELEMETRY
        if users or not (package in sys.stdlib_module_names or package.startswith(("otel_replay", "wrapt"))):
            own_account = False
        if frame.f_back is None:
            return role
        frame = frame.f_back


def _message(kind: str, action: str) -> str:
    where = callsite.call_site()
    return (
        f"Replay refused to {action}{f'   ({where})' if where else ''}\n"
        "  The tape does not cover this call, so it would have happened for real.\n"
        "Mark the function that makes it with @otel_replay.tool and record again. "
        f'To let it happen: --allow {kind}, or allow=["{kind}"].'
    )


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    # Python calls this for every id() and sys._getframe(), so the usual case is one look-up.
    if event in _watched and (guard := guarding()) is not None and (watch := _watched.get(event)):
        watch(guard, *arguments)


def install() -> None:
    """Start watching. Nothing is stopped except where `guarding()` gives a guard."""
    global _hooked, _patcher
    with _lock:
        if _patcher is not None:
            return
        if not _hooked:  # An audit hook can't be removed, only left with nothing to watch.
            sys.addaudithook(_audit)
            _hooked = True
        _patcher = patcher = Patcher("guard")
        _watched.update(calls.EVENTS | files.EVENTS)
    for module in calls.SEAMS:
        wrapt.register_post_import_hook(partial(_wrap_seams, patcher, module), module)


def uninstall() -> None:
    global _patcher
    with _lock:
        patcher, _patcher = _patcher, None
        _watched.clear()
    if patcher is not None:
        patcher.undo()


def _wrap_seams(patcher: Patcher, name: str, module: Any) -> None:
    if patcher is not _patcher:
        return
    for attribute, wrapper in calls.SEAMS[name].items():
        try:
            patcher.wrap(module, attribute, partial(_when_guarded, wrapper))
        except AttributeError:
            if attribute in calls.ONLY_IN_NEWER_VERSIONS:
                continue
            # Raising here would break the program's import, and staying silent would hide a gap.
            warnings.warn(f"otel-replay cannot guard {name}.{attribute} in this version", stacklevel=1)


def _when_guarded(wrapper: Callable[..., Any], wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    guard = guarding()
    if guard is None:
        return wrapped(*args, **kwargs)
    return wrapper(guard, partial(wrapped, *args, **kwargs), instance, args)
