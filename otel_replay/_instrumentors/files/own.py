"""The program's own files, such as its prompts, which a replay reads as they are now.

A file is the program's own if it lies in the project and is nothing that the program works on. It works on
a file whose content changed while the run lasted, that the model named before it was read, that lies in a
subfolder which the run both listed and changed, or that a later run in the store has changed.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from otel_replay._boundary import callsite, untracked
from otel_replay._data.surroundings import Files
from otel_replay._data.system import native_os
from otel_replay._guard import scratch
from otel_replay._instrumentors.files import added, contents, live, other_runs
from otel_replay._instrumentors.files.answers import KIND, Answer, Held, Question
from otel_replay._instrumentors.files.findings import Look
from otel_replay._instrumentors.files.housekeeping import Caller
from otel_replay._instrumentors.files.recorded import Recorded
from otel_replay._redaction.placeholder_text import is_redacted_copy
from otel_replay.tape import Tape

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# What lies between two pieces of a tool call's arguments, where a model streams them.
_BETWEEN_PIECES = re.compile(rb'"\}[^\n]*\n.{0,2000}?"(?:arguments|partial_json)": ?"', re.DOTALL)

# Each is told, in a clause, of a file that differs here and is read from the tape.
on_overruled: list[Callable[[str], None]] = []


def is_same_here(path: str, answer: Answer) -> bool | None:
    """Tell whether the real file is the one that the recording read. None means that there is none."""
    try:
        status = native_os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        size = answer.size if answer.own_from < 0 else answer.own_from
        if status.st_size < size or (status.st_size > size and answer.own_from < 0):
            return False
        descriptor = native_os.open(path, _READING)
    except (OSError, ValueError):
        return None
    try:
        if answer.held == Held.FINGERPRINT:
            return contents.fingerprint(descriptor, size) == answer.text
        copy = answer.content
        return copy is not None and is_redacted_copy(copy, contents.read_at(descriptor, 0, size))
    finally:
        native_os.close(descriptor)


def is_edited(seen: Look) -> bool:
    """Tell whether this is one of the program's own files, and not as it was. The report then names it."""
    recorded = seen.findings.recorded
    if recorded is None:
        return False
    if seen.name not in recorded.edited:
        with untracked():
            recorded.edited[seen.name] = _is_edited(seen)
    return recorded.edited[seen.name]


def _is_edited(seen: Look) -> bool:
    session, recorded = seen.scope.session, seen.findings.recorded
    assert recorded is not None and session.tape is not None
    first = next(iter(recorded.series(Question.READ, seen.name)), None)
    if first and seen.name in recorded.intact and first.own_from == first.size:  # the run added nothing
        first = replace(first, own_from=-1, held=first.held or Held.COPY, content=first.content or b"")
    if first is None or first.errno:
        return added.is_added(seen)
    if first.held not in (Held.COPY, Held.FINGERPRINT) or scratch.holds(seen.path):
        return False
    if is_same := is_same_here(seen.path, first):
        return False
    is_in_project = seen.findings.folders.is_in_project(seen.path) and "/.git/" not in f"/{seen.name}"
    if not is_in_project and first.held == Held.FINGERPRINT:  # reading it makes the replay not exact
        return False
    if is_same is None:
        if is_in_project and first.held == Held.COPY and seen.name not in recorded.changed:
            recorded.note_change(f"{seen.name} is not here, and was read from the tape")
        return False
    if seen.name in recorded.changed:
        why = "since it changed while the run lasted"
    elif session.surroundings.files is Files.RECORDED:
        why = "as --files recorded asks"
    elif not is_in_project:
        why = "since it is not one of the project's files"
    elif _was_named_before(session.tape, seen):
        why = "since the model named it"
    elif _is_in_a_workspace(recorded, seen.name):
        why = "since the run listed and changed its folder"
    elif other_runs.have_changed(session, seen.path):
        why = "since another run changed it"
    else:
        recorded.note_change(
            f"{seen.name} has changed, and was read as it is now (--files recorded reads the tape's copy)"
        )
        return True
    clause = f"{seen.name} has changed, and was read from the tape {why}"
    if seen.name not in recorded.changed:
        recorded.note_change(clause)
    elif first.held == Held.COPY:
        recorded.note_own_work(seen.name)
    for listener in on_overruled:
        listener(clause)
    return False


def _is_in_a_workspace(recorded: Recorded, name: str) -> bool:
    """Tell whether the run listed a folder around a file, and changed something in that folder."""
    while name := name.rpartition("/")[0]:
        was_listed = recorded.series(Question.LIST, name) or recorded.series(Question.SCAN, name)
        if was_listed and any(each.startswith(f"{name}/") for each in recorded.changed):
            return True
    return False


def _was_named_before(tape: Tape, seen: Look) -> bool:
    """Tell whether a file's name occurs in what a model said before the run first read that file."""
    name, key = os.path.basename(seen.path), (KIND, f"{Question.READ} {seen.name}")
    last = next((found.after for found in tape.inputs if (found.kind, found.name) == key), 0)
    pattern = re.compile(rb"(?:(?<![\w.-])|(?<=\\n))%b(?![\w-]|\.\w)" % re.escape(os.fsencode(name)))
    for step in tape.steps:
        if step.kind == "model" and step.number <= last:
            text = b"".join(step.parts)
            if pattern.search(text) or pattern.search(_BETWEEN_PIECES.sub(b"", text)):
                return True
    return False


def note_lacking(seen: Look) -> None:
    """Say that a replay is not exact, if it asks the real disk what the recording should have been asked.

    That spares the program's own files, what the replay has written, and a library's look around.
    """
    findings, recorded = seen.findings, seen.findings.recorded
    if recorded is None or seen.writes or (seen.who is Caller.LIBRARY and seen.question is not Question.READ):
        return
    with untracked():
        ledger = findings.ledger
        if _is_the_replays_own(seen) or live.is_outdated(seen.scope.session, seen.path):
            return
        if not recorded.is_full and (_is_as_it_was(seen) or findings.folders.is_near_project(seen.path)):
            return
        if seen.who is Caller.LIBRARY and not ledger.mode(seen.path, follow=True):
            return
    site = callsite.call_site()
    why = "the run used more files than a tape holds" if recorded.is_full else "the recorded run did not"
    verb = "read" if seen.question is Question.READ else "looked at"
    if not recorded.has_lacked:
        recorded.has_lacked = True
        seen.scope.session.mark_inexact(
            f"it {verb} {seen.name} on this machine, and {why}{site and f' ({site})'}"
        )


def _is_the_replays_own(seen: Look) -> bool:
    with seen.overlay.lock, suppress(OSError, ValueError):
        return scratch.holds(seen.overlay.find(seen.path).backing)
    return False


def _is_as_it_was(seen: Look) -> bool:
    """Tell whether the recording saw this very size and time, as a cache does that keeps a file's content."""
    recorded = seen.findings.recorded
    with suppress(OSError):
        if recorded and (known := recorded.known(seen.name, 0)) and known.status:
            status = native_os.stat(seen.path)
            return [status.st_size, status.st_mtime_ns] == known.status[6:9:2]
    return False
