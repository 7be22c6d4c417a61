"""Files that have been added to the project since the recording, such as an optional prompt."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from otel_replay._boundary import untracked
from otel_replay._data.surroundings import Files
from otel_replay._data.system import native_os
from otel_replay._instrumentors.files import keys, other_runs
from otel_replay._instrumentors.files.answers import Question
from otel_replay._instrumentors.files.findings import Look
from otel_replay._instrumentors.files.housekeeping import Caller
from otel_replay._instrumentors.files.live import COARSE_NS

_FINDERS = Question.READ, Question.STAT, Question.LSTAT


def is_added(seen: Look) -> bool:
    """Tell whether this is an own file that the recording found missing. The report then names it."""
    recorded = seen.findings.recorded
    if recorded is None or seen.writes:
        return False
    if seen.name not in recorded.added:
        with untracked():
            recorded.added[seen.name] = _is_added(seen)
    return recorded.added[seen.name]


def _is_added(seen: Look) -> bool:
    recorded = seen.findings.recorded
    assert recorded is not None
    errors = {answer.errno for question in _FINDERS for answer in recorded.series(question, seen.name)}
    if errors != {errno.ENOENT} or not _is_new(seen, seen.path, seen.name):
        return False
    is_own = (
        seen.scope.session.surroundings.files is not Files.RECORDED
        and seen.who is not Caller.LIBRARY
        and not keys.holds_variables(seen.path)
        and not _may_be_a_runs(seen, seen.path)
    )
    how = "was read as it is now (--files recorded hides it)" if is_own else "was missing as on the tape"
    recorded.note_change(f"{seen.name} is new, and {how}")
    return is_own


def note_new_entries(seen: Look) -> None:
    """Have the report name a folder of the project that has a file which the tape's listings lack."""
    recorded = seen.findings.recorded
    if recorded is None or seen.name in recorded.compared:
        return
    recorded.compared.add(seen.name)
    listings = recorded.series(Question.LIST, seen.name) + recorded.series(Question.SCAN, seen.name)
    known = {name for listing in listings for name in listing.names}
    with untracked(), suppress(OSError, ValueError):
        for entry in sorted(set(native_os.listdir(seen.path)) - known):
            name = f"{seen.name}/{entry}".removeprefix("./")
            if not entry.startswith(".") and _is_new(seen, os.path.join(seen.path, entry), name):
                recorded.note_change(f"{name} is new, and its folder was listed from the tape")
                return


def _is_new(seen: Look, path: str, name: str) -> bool:
    """Tell whether the project has a file at `path` that is not known to be the replayed run's work."""
    findings, tape = seen.findings, seen.scope.session.tape
    assert findings.recorded is not None and tape is not None
    if name in findings.recorded.changed or "/.git/" in f"/{name}" or not (written := _written(path)):
        return False
    if other_runs.acts_unseen(tape) and tape.start_ns - COARSE_NS <= written <= tape.end_ns:
        return False
    return findings.folders.is_in_project(path) and bool(findings.ledger.mode(path, follow=True))


def _may_be_a_runs(seen: Look, path: str) -> bool:
    """Tell whether a recorded run may have made a new file. Its time tells nothing in a copy of a folder."""
    session = seen.scope.session
    assert session.tape is not None
    if other_runs.acts_unseen(session.tape):
        with suppress(OSError):
            if native_os.stat(path).st_ctime_ns <= session.tape.end_ns:  # a command moved or unpacked it
                return True
        if not seen.findings.folders.are_as_recorded():
            return True
    return other_runs.have_changed(session, path) or other_runs.were_at_work(session, _written(path))


def _written(path: str) -> int:
    """Return when the real file at `path` was last written, or 0 if there is no ordinary file."""
    with suppress(OSError, ValueError):
        status = native_os.stat(path)
        return max(status.st_mtime_ns, 1) if stat.S_ISREG(status.st_mode) else 0
    return 0
