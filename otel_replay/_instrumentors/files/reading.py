"""Records the files that the run's own code opens to read, and gives a replay the same content."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from otel_replay._boundary import Original, untracked
from otel_replay._boundary.supplied import supplied
from otel_replay._data.system import native_os
from otel_replay._instrumentors.files import contents, foreign, growing, keys, own
from otel_replay._instrumentors.files.answers import Answer, Held, status_of
from otel_replay._instrumentors.files.findings import Look
from otel_replay._instrumentors.files.looks import served
from otel_replay._redaction import has_placeholder

_MOST_OWN_BYTES = 64 << 20


def read(
    wrapped: Original, seen: Look, given: Any, call: Callable[[], Any], reopen: Callable[[str], Any]
) -> Any:
    """Return the descriptor or file object that `call` opens, or that `reopen` does for another real path."""
    if seen.scope.session.replaying:
        supplied(seen.scope.session).files.add(seen.path)
    answer = served(wrapped, seen, given)
    if answer and own.is_edited(seen):
        answer = None
    real = source(seen, answer) if answer else ""
    opened = reopen(real) if real else seen.attempt(call)
    descriptor = opened if type(opened) is int else opened.fileno()
    with untracked():
        status = native_os.fstat(descriptor)
        if answer and seen.findings.recorded:
            seen.findings.recorded.opened[status.st_dev, status.st_ino] = status.st_size, answer.status
            keep_answer(seen, answer)
        else:
            answer = keep(seen, descriptor, status)
        if answer.held == Held.COPY and type(opened) is not int:
            growing.follow(seen, opened, status.st_size, real)
    return opened


def keep(seen: Look, descriptor: int, status: os.stat_result, own_from: int | None = None) -> Answer:
    """Put on the tape what an open file holds. One that is open to write needs its earlier `own_from`."""
    findings = seen.findings
    if own_from is None:
        own_from = findings.ledger.own_from(seen.path, status)
    answer = Answer(status=status_of(status), own_from=own_from)
    answer.status[7] = answer.status[8]  # reading it changes the time of access, and makes it no other file
    if stat.S_ISREG(status.st_mode) and answer.own_from:
        size = status.st_size if answer.own_from < 0 else answer.own_from
        answer.held, content = contents.take(descriptor, seen.path, size, findings.room)
        if answer.held is Held.FINGERPRINT:
            answer.text = content.decode()
        else:
            answer.content = content
        if answer.held is Held.KEY:
            answer.status[6] = len(content)
        if findings.recorded is None:
            findings.unchanged.setdefault(seen.name, (seen.path, (status.st_size, status.st_mtime_ns)))
    keep_answer(seen, answer)
    return answer


def keep_answer(seen: Look, answer: Answer) -> None:
    """Put on the tape what the program finds in a file."""
    seen.keep(answer, partial(_caption, seen.name, answer) if answer.held else None)


def _caption(name: str, answer: Answer) -> str:
    if answer.held == Held.KEY:
        return f"read {name} (not stored)"
    size = answer.size
    amount = f"{size} B" if size < 1000 else f"{size / 1e3:.1f} KB" if size < 1e6 else f"{size / 1e6:,.1f} MB"
    return f"read {name} ({amount}{', fingerprint only' if answer.held == Held.FINGERPRINT else ''})"


def source(seen: Look, answer: Answer) -> str:
    """Return a real path that has what the recording read, or "" to read what the replay sees at the path."""
    with seen.overlay.lock, untracked():
        if stat.S_ISDIR(answer.mode):
            seen.overlay.arrange(seen.path, stat.S_IFDIR)
            return ""
        if not answer.held:
            return ""
        content = recorded_content(seen, answer)
        if content is None:
            return ""
        if answer.own_from > 0:
            with suppress(OSError), open(seen.findings.ledger.real(seen.path, read=True), "rb") as file:
                file.seek(answer.own_from)
                content += file.read(_MOST_OWN_BYTES)
        return seen.overlay.loose_file(content)


def recorded_content(seen: Look, answer: Answer) -> bytes | None:
    """Return the bytes that a replay is to find in a file, or None for those that it sees there.

    It says so where they are not the recorded ones.
    """
    session, recorded = seen.scope.session, seen.findings.recorded
    assert recorded is not None
    copy = answer.content
    if answer.held == Held.KEY:
        if stat.S_ISREG(seen.findings.ledger.mode(seen.path, follow=True)):
            return None
        if keys.holds_variables(seen.path):
            return b""
        recorded.note_change(
            f"{seen.name} holds credentials and is not here, so it was read as a placeholder"
        )
    elif own.is_same_here(seen.path, answer):
        if copy is None or has_placeholder(copy):
            if answer.held == Held.FINGERPRINT and not seen.writes:
                return None
            with open(seen.path, "rb") as file:
                copy = file.read(answer.size if answer.own_from < 0 else answer.own_from)
        recorded.copies[seen.name] = copy
        return copy
    elif copy is None:
        session.mark_inexact(
            f"{seen.name} is not here as it was recorded, and the tape has only its fingerprint"
        )
    elif has_placeholder(copy) or len(copy) != (answer.size if answer.own_from < 0 else answer.own_from):
        session.mark_inexact(
            f"{seen.name} is not here as it was recorded, and the tape's copy lacks its secrets"
        )
    if copy is not None:
        foreign.note(session, seen.name, copy)
        recorded.copies[seen.name] = copy
    return copy
