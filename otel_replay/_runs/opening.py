"""Decides what a new run is: a recording of its own, part of an open one, or the one being replayed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import orjson

from otel_replay._boundary import (
    Call,
    OpenStep,
    Scope,
    Session,
    callsite,
    current,
    failsafe,
    fault,
    outcomes,
    process_scope,
    set_process_scope,
)
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._boundary.scope import own_scope
from otel_replay._data.tasks import is_queued_work
from otel_replay._record.session import Recording
from otel_replay._runs import startup
from otel_replay._runs.lasting import Lasting
from otel_replay.errors import UsageError
from otel_replay.tape import Note, RunKind

MOST_EARLIER = 100

_script_runs: list[str] = []  # "trace id:run id" of each block that the script itself has opened


@dataclass(slots=True)
class Run:
    """A run as the block or span that opened it sees it."""

    scope: Scope
    owner: bool  # closing this ends the run; otherwise it has joined a run that was open already
    recording: Recording | None = None  # its session, unless that is a replay or could not be started

    def close(
        self, error: BaseException | None = None, failed: bool = False, result: Any = outcomes.NO_RESULT
    ) -> None:
        """End a run that this owns. A failure also fails a recording that it has only joined."""
        if self.owner:
            self.scope.session.end_run(error, failed, result)
        elif self.recording and (failed or outcomes.is_failure(error)):
            self.recording.fail(error)


class _Unrecorded(Session):
    """Stands in for a recording that could not be started."""

    trace_id = "0" * 32

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        return UNRECORDED


def unrecorded_run() -> Run:
    """Return a run that keeps nothing, for a block whose recording could not be started."""
    return Run(Scope(_Unrecorded()), False)


def leaves_room(scope: Scope) -> bool:
    """Tell whether a run that opens in this scope of a recording is one of its own.

    A worker's run has to be: it may last longer than the run whose item the worker took.
    """
    return scope.session.kind is RunKind.PROCESS or is_queued_work(scope.task)


def open_run(name: str, kind: RunKind, make: Callable[[], Recording], has_own_way: bool = False) -> Run:
    """Open the run of a block or span. `make` is called only if that is to be a new recording.

    `has_own_way` says that a block has a store of its own, or arguments with which to replay it.
    """
    scope = own_scope()
    if scope is not None and scope.session.replaying:
        earlier = scope.session.earlier_run() if kind is RunKind.BLOCK else None
        own = earlier or scope.session.start_recorded_run(kind, name)
        return Run(own, True) if own else Run(scope, False)
    if scope is not None and not leaves_room(scope):
        session = scope.session
        may_leave = session if kind is RunKind.BLOCK and isinstance(session, Lasting) else None
        if not (may_leave and may_leave.makes_room(scope, has_own_way)):
            return Run(scope, False, session if isinstance(session, Recording) else None)
    recording = _made(make)
    if recording is None:
        return unrecorded_run()
    with failsafe("the process's start-up", recording):
        startup.attach(recording)
    if kind is RunKind.BLOCK:
        with failsafe("the script's earlier runs", recording):
            _note_earlier_runs(recording)
    return Run(recording.root, True, recording)


@runtime_checkable
class _HasStartup(Protocol):
    """The part of a replay that is needed here, so that a recording need not import the rest."""

    async def let_startup_finish(self) -> None: ...


async def let_startup_finish() -> None:
    """Before a replayed run opens on an event loop, let that loop's refreshers load what they had loaded."""
    scope = current()
    if scope and scope.session.replaying and isinstance(scope.session, _HasStartup):
        await scope.session.let_startup_finish()


def start_process(make: Callable[[], Recording]) -> Recording | None:
    """Make a new recording the run of all code that has no other, unless the process has one."""
    if scope := current():
        scope.session.start_recorded_run(RunKind.PROCESS, None)
    if (scope := process_scope()) and not scope.session.ended:
        return None
    if recording := _made(make):
        if recording.kind is RunKind.PROCESS:
            with failsafe("the process's start-up", recording):
                startup.begin(recording)
        set_process_scope(recording.root)
    return recording


def _note_earlier_runs(recording: Recording) -> None:
    """Note the runs that the script has made so far, which a replay that runs it again has to get through."""
    if len(_script_runs) > MOST_EARLIER:
        recording.note(Note.EARLIER_RUNS.value, b"null")
    elif callsite.straight_from_main():
        if _script_runs:
            recording.note(Note.EARLIER_RUNS.value, orjson.dumps(_script_runs))
        _script_runs.append(f"{recording.trace_id}:{recording.delivery.run_id}")


def _made(make: Callable[[], Recording]) -> Recording | None:
    """Return the new recording, or None after a fault. A mistake in the user's settings is raised."""
    try:
        return make()
    except UsageError:
        raise
    except Exception as error:
        fault(error, "a run")
        return None
