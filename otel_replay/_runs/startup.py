"""Decides what belongs to the process's start-up, and has each run carry that."""

from __future__ import annotations

from otel_replay._boundary import callsite
from otel_replay._boundary.strands import stages
from otel_replay._record.following import follow
from otel_replay._record.session import Recording
from otel_replay._record.startup.log import StartupLog
from otel_replay._record.startup.stretch import Noted
from otel_replay.tape import Note

_MOST_RUNS_WITHIN = 10  # a module whose import makes more is the program itself

_log: StartupLog | None = None
_runs_within = 0
_has_run = False


def begin(process: Recording) -> None:
    """Follow the start-up in the process's recording. A forked child goes on from where its parent was."""
    global _log
    if _log is None:
        _log = StartupLog()
        if frame := callsite.user_frame():
            caller = callsite.origin(frame).name.encode(errors="replace")
            _log.first.add(Noted(Note.INSTRUMENTED_IN.value, caller))
    _log.after_fork()
    follow(process, _log)


def forget() -> None:
    """Drop the start-up, so that the next `instrument()` begins another."""
    global _log, _runs_within
    _log, _runs_within = None, 0


def attach(run: Recording) -> None:
    """Have a run that has just been made carry the start-up, which ends here.

    A run that an import or a lifespan opens, such as a span around a migration, is also part of it.
    """
    global _runs_within, _has_run
    if _has_run:
        run.note(Note.LATER_RUN.value, b"true")
    log = _log
    if log and log.version:
        run.carry(log)
    if log and not log.sealed and _runs_within < _MOST_RUNS_WITHIN and stages():
        _runs_within += 1
        follow(run, log)
        return
    _has_run = True
    if log:
        log.sealed = True
