"""Finds out whether another recorded run has changed a file, so that a difference in it is no edit."""

from __future__ import annotations

import itertools
import json
import os
from contextlib import suppress

from otel_replay._boundary import Session
from otel_replay._guard import scratch
from otel_replay._instrumentors.files import answers
from otel_replay._instrumentors.files.authors import HOME, TEMPORARY
from otel_replay._settings import settings
from otel_replay.errors import OtelReplayError
from otel_replay.tape import OutputKind, Tape

_MOST_RUNS = 50  # the latest in the store


class _Changed:
    """A replay's record of the paths that later runs have changed."""

    def __init__(self) -> None:
        self.paths: set[str] | None = None
        self.times: list[tuple[int, int]] = []  # the start and end of each that had a tool or a command


def have_changed(session: Session, path: str) -> bool:
    """Tell whether a run in the local store that is later than the replayed one has changed `path`."""
    return path in (_later_runs(session).paths or ())


def were_at_work(session: Session, moment_ns: int) -> bool:
    """Tell whether a later run that had a tool or a command was under way at that time."""
    return any(start <= moment_ns <= end for start, end in _later_runs(session).times)


def acts_unseen(tape: Tape) -> bool:
    """Tell whether a run had a tool or a command, which may make files that its tape does not name."""
    return any(step.kind in ("tool", "process") for step in tape.steps)


def _later_runs(session: Session) -> _Changed:
    found = session.state(_Changed)
    if found.paths is None:
        found.paths = set()
        assert session.tape is not None
        for entry in itertools.islice(settings().store.entries(), _MOST_RUNS):
            if entry.run_id == session.tape.run_id or int(entry.path.name[:20]) < session.tape.start_ns:
                break
            with suppress(OtelReplayError, OSError, ValueError, TypeError):
                tape = _load(entry.trace_id, str(entry.path))
                found.times += [(tape.start_ns, tape.end_ns)] * acts_unseen(tape)
                found.paths.update(_changed_by(tape))
    return found


def _load(trace_id: str, path: str) -> Tape:
    from otel_replay._storage.sources import load

    return load(trace_id, source=path)


def _changed_by(tape: Tape) -> list[str]:
    if tape.forked_from:  # its writes went nowhere
        return []
    names = [output.name for output in tape.outputs if output.kind is OutputKind.FILE]
    # Without a tool or a command, a file that changed while a run lasted was edited by hand.
    for found in tape.inputs if acts_unseen(tape) else ():
        if (found.kind, found.name) == (answers.KIND, answers.CHANGED):
            names += json.loads(found.content)
    return [os.path.normpath(_path(tape, str(name))) for name in names]


def _path(tape: Tape, name: str) -> str:
    for prefix, folder in (HOME, os.path.expanduser("~")), (TEMPORARY, scratch.temporary_folder()):
        if name.startswith(prefix):
            return os.path.join(folder, name.removeprefix(prefix))
    return os.path.join(tape.directory, name)
