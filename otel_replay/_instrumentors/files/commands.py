"""Keeps a live step's command, which does not see the overlay, from using a stale file in silence."""

from __future__ import annotations

import filecmp
import os
import re
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from otel_replay._boundary import Scope, Session, callsite, untracked
from otel_replay._boundary.supplied import lasting
from otel_replay._instrumentors.files.ledger import Ledger
from otel_replay.errors import Refused

_MOST_NAMES = 5
_WORD = re.compile(r"""[^\s'"=;&|<>(),]+""")

_next: ContextVar[tuple[Any, Any] | None] = ContextVar("otel_replay.next_command", default=None)


def note_start(scope: Scope, command: Any, cwd: Any) -> None:
    """Check a command that a live tool starts. Any other is checked if its own step turns out to run live."""
    if scope.session.replaying:
        if scope.live:
            _check(scope.session, command, cwd)
        _next.set(None if scope.live else (command, cwd))


def note_step(session: Session, kind: str, _server: object) -> None:
    """Check the command whose start is about to run for real."""
    if kind == "process" and (start := _next.get()):
        _next.set(None)
        _check(session, *start)


def _check(session: Session, command: Any, cwd: Any) -> None:
    """Refuse a live command that names a file which only the overlay has changed, or else report those."""
    with untracked():
        stale = _stale(lasting(session)) | _stale(session)
        named = sorted(stale.keys() & _paths(command, cwd)) if stale else []
    if named:
        where = f"   ({site})" if (site := callsite.call_site()) else ""
        session.abort(
            Refused(
                f"Replay refused to start a command on {stale[named[0]] or named[0]}{where}\n"
                "  The replay changed only its own copy of that file, which a command does not see.\n"
                '--allow files, or allow=["files"], makes the replay\'s writes real.'
            )
        )
    if names := [name for name in stale.values() if name]:
        shown = ", ".join(names[:_MOST_NAMES] + ["and more"] * (len(names) > _MOST_NAMES))
        session.note_change(f"a live command did not see what the replay wrote to {shown}")


def _stale(session: Session) -> dict[str, str]:
    """Return the real path and the name of each file that the replay has made differ from the disk's."""
    ledger = session.states.get(Ledger)
    if not (ledger and ledger.begun and ledger.overlay):
        return {}
    return {
        os.path.realpath(path): written.name
        for path, written in list(ledger.files.items())
        if _differs(path, ledger.real(path, read=True))
    }


def _differs(path: str, copy: str) -> bool:
    if not (os.path.isfile(path) and os.path.isfile(copy)):
        return os.path.isfile(path) or os.path.isfile(copy)
    with suppress(OSError):
        return not (os.path.samefile(path, copy) or filecmp.cmp(path, copy, shallow=False))
    return False


def _paths(command: Any, cwd: Any) -> set[str]:
    """Return every path that a command's arguments may name, also inside a line for the shell."""
    with suppress(OSError, TypeError, ValueError):  # then the command fails by itself
        arguments = list(map(os.fsdecode, command if isinstance(command, list | tuple) else [command]))
        words = {*arguments, *_WORD.findall(" ".join(arguments))}
        return {os.path.realpath(os.path.join(os.fsdecode(cwd or os.curdir), word)) for word in words}
    return set()
