"""Finds out whether another recorded run has changed a file, so that a difference in it is no edit."""

from __future__ import annotations

import itertools
import json
import os
from contextlib import suppress

from otel_replay._boundary import Session
from otel_replay._instrumentors.files import answers
from otel_replay._settings import settings
from otel_replay.errors import OtelReplayError
from otel_replay.tape import OutputKind, Tape

_MOST_RUNS = 50  # the latest in the store


class _Changed:
    """A replay's record of the paths that later runs have changed."""

    def __init__(self) -> None:
        self.paths: set[str] | None = None


def have_changed(session: Session, path: str) -> bool:
    """Tell whether a run in the local store that is later than the replayed one has changed `path`."""
    found = session.state(_Changed)
    if found.paths is None:
        found.paths = set()
        assert session.tape is not None
        for entry in itertools.islice(settings().store.entries(), _MOST_RUNS):
            if entry.run_id == session.tape.run_id or int(entry.path.name[:20]) < session.tape.start_ns:
                break
            with suppress(OtelReplayError, OSError, ValueError, TypeError):
                found.paths.update(_changed_by(_load(entry.trace_id, str(entry.path))))
    return path in found.paths


def _load(trace_id: str, path: str) -> Tape:
    from otel_replay._storage.sources import load

    return load(trace_id, source=path)


def _changed_by(tape: Tape) -> list[str]:
    if tape.forked_from:  # its writes went nowhere
        return []
    names = [output.name for output in tape.outputs if output.kind is OutputKind.FILE]
    # Without a tool or a command, a file that changed while a run lasted was edited by hand.
    for found in tape.inputs if any(step.kind in ("tool", "process") for step in tape.steps) else ():
        if (found.kind, found.name) == (answers.KIND, answers.CHANGED):
            names += json.loads(found.content)
    return [os.path.normpath(os.path.join(tape.directory, name)) for name in names]
