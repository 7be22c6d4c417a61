"""The exceptions that a run handled and reported. Behind a catch-all, nothing else tells two errors apart."""

from __future__ import annotations

import os
import re
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

from otel_replay._boundary import Role, Session, callsite, current, failsafe, outcomes, untracked
from otel_replay._instrumentors.machine import folders
from otel_replay._report import listeners
from otel_replay.errors import OtelReplayError
from otel_replay.tape import Output, OutputKind

MOST = 200  # distinct ones in a run

# These report an exception on their caller's behalf.
_REPORTERS = (
    *("logging", "loguru", "structlog", "contextlib", "otel_replay"),
    *("opentelemetry.trace", "opentelemetry.sdk", "opentelemetry.util"),
)
# A path up to the part that pytest or tempfile has made up.
_TEMPORARY = re.compile(r"(?<![\w/])(?:/[\w.-]+){0,8}/(?:pytest-\d+(?:/popen-gw\d+)?|tmp\w{8})\b/?")


class Handled:
    """Collects one run's handled exceptions, each class and message once."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Output] = {}

    def add(self, found: Output) -> None:
        """Keep `found`. What the user's own code reported takes the place of a library's report."""
        key = found.name, found.content
        if (key in self._found and not found.source) or (key not in self._found and len(self._found) < MOST):
            self._found[key] = found

    def outputs(self) -> Iterable[Output]:
        return list(self._found.values())


def report(error: object, named: bool = True, through: tuple[str, ...] = _REPORTERS) -> None:
    """Note that the calling code has reported `error`, unless that is no exception of the run's own code.

    `named` is false if the report was only made while `error` was being handled, and does not name it.
    `through` are the modules that may be making the report for their caller.
    """
    scope = current()
    if scope is None or scope.root or not isinstance(error, Exception) or isinstance(error, OtelReplayError):
        return
    with untracked(), failsafe("a handled exception", scope.session):
        reporter = _reporter(sys._getframe(1), through)
        site = _last_site(error)
        # A library's own troubles come and go with the network. Its report counts if the user's code failed.
        if reporter is None or (reporter and not (named and site)):
            return
        message = _portable(outcomes.message(error), scope.session)
        found = Output(OutputKind.EXCEPTION, type(error).__qualname__, message, site, reporter)
        scope.session.state(Handled).add(found)
        for listener in listeners.handled:
            listener(scope.session.trace_id, error)


def _reporter(frame: FrameType | None, through: tuple[str, ...]) -> str | None:
    """Return the module on whose behalf `frame` reports: "" for the user's code, or None if it is nobody's.

    A finaliser's report is nobody's, since it comes whenever the collector runs.
    """
    found = None
    while frame is not None:
        origin = callsite.origin(frame)
        if origin.code.co_name == "__del__":
            return None
        if origin.role is Role.USER:
            return found or ""
        if found is None and not origin.name.startswith(through):
            found = origin.name.partition(":")[0]
        frame = frame.f_back
    return found


def _portable(message: str, session: Session) -> str:
    """Return a message without the folders that are others on each machine, by their names here or then."""
    for folder, name in ((session.folder, "."), (os.path.expanduser("~"), "~")):
        paths = [folder, *(then for then, now in folders.moved(session) if now == folder)]
        for path in sorted(paths, key=len, reverse=True):
            if len(path) > 1:
                message = message.replace(path + os.sep, name + os.sep)
    return _TEMPORARY.sub("$TMPDIR/", message)


def _last_site(error: BaseException) -> str:
    """Return the last place in the user's code that `error` has come through, or "" if there is none."""
    site = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if callsite.origin(frame).role is Role.USER:
            site = callsite.describe(frame).replace(f":{frame.f_lineno} in ", f":{line} in ")
    return site
