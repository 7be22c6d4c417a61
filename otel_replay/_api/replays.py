"""Makes the sessions of a player: its replay, those of earlier runs, and the recording of a fork."""

from __future__ import annotations

import sys
from functools import partial

from otel_replay._boundary.patching import prepare_for_replay
from otel_replay._data.modes import Match
from otel_replay._deliver.delivery import Delivery
from otel_replay._guard import guard
from otel_replay._instrumentors import registry
from otel_replay._record.session import Recording
from otel_replay._replay.options import Options
from otel_replay._replay.session import Replay
from otel_replay._settings import settings
from otel_replay._storage import sources
from otel_replay.tape import Note, Tape


def start(tape: Tape, options: Options) -> Replay:
    """Put on all that a replay needs, and return a new one of `tape`. Call it untracked."""
    registry.install_for_replay()
    prepare_for_replay()
    guard.install()
    return Replay(tape, options, settings().rules, partial(_record, tape))


def start_earlier(later: Replay, trace: str) -> Replay:
    """Return the replay of a run that the script made before `later`'s. Call it untracked."""
    tape = sources.load(trace, settings().store.folder, settings().store.folder)
    options = Options(tape, Match.ORDERED, None, (), (), later.options.allow, None, later.surroundings)
    return Replay(tape, options, settings().rules, partial(_record, later.tape))


def runs_recorded_command(tape: Tape) -> bool:
    """Tell whether this process was given the arguments of the recorded one."""
    return tape.command[1:] == sys.orig_argv[1:]


def _record(tape: Tape) -> Recording:
    """Start the recording of a replay that may become a new trace."""
    delivery = Delivery(settings(), local=True)
    delivery.hold()
    recording = Recording(tape.name, tape.kind, delivery, settings())
    recording.emitter.header.forked_from, recording.emitter.header.entry = tape.trace_id, tape.entry
    recording.emitter.header.excluded = tape.excluded
    recording.emitter.links = ((tape.trace_id, tape.run_id),)
    if tape.startup:
        recording.copy_startup(tape.startup)
    for name, content in tape.notes.items():
        # Only the recorded command makes the earlier runs, and the new trace has this process's.
        if name != Note.EARLIER_RUNS or runs_recorded_command(tape):
            recording.note(name, content)
    return recording
