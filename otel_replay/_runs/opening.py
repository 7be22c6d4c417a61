"""Decides what a new run is: a recording of its own, part of an open one, or the one being replayed."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import orjson

from otel_replay._boundary import (
    Call,
    OpenStep,
    Scope,
    Session,
    callsite,
    current,
    outcomes,
    process_scope,
    set_process_scope,
)
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._record.session import Recording
from otel_replay.errors import UsageError

if TYPE_CHECKING:
    from otel_replay._replay.session import Replay

MOST_EARLIER = 100

_script_runs: list[str] = []


@dataclass(slots=True)
class Run:
    scope: Scope
    owner: bool  # closing this ends the run

    @property
    def recording(self) -> Recording | None:
        session = self.scope.session
        return session if isinstance(session, Recording) else None

    def close(
        self, error: BaseException | None = None, failed: bool = False, result: Any = outcomes.NO_RESULT
    ) -> None:
        if recording := self.recording:
            if self.owner:
                recording.close(error, failed, result)
            elif failed or outcomes.is_failure(error):
                recording.fail(error)
        elif self.owner:
            cast("Replay", self.scope.session).end(error, failed, result)


def open_run(name: str, kind: str, make: Callable[[], Recording]) -> Run:
    scope = current()
    if scope is not None and scope.session.replaying:
        if (
            kind == "block"
            and (series := getattr(scope.session, "series", None))
            and (other := series.next())
        ):
            return Run(other.root, True)
        replay = _recorded_as(scope, kind, name)
        return Run(replay.root, True) if replay else Run(scope, False)
    if scope is not None and getattr(scope.session, "kind", "") != "process":
        return Run(scope, False)
    recording = _made(make)
    if recording and kind == "block":
        _note_earlier_runs(recording)
    return Run(recording.root if recording else Scope(_Unrecorded()), recording is not None)


def start_process(make: Callable[[], Recording]) -> Recording | None:
    """Make a new recording the run of all code that has no other, unless the process has one."""
    if (scope := current()) and scope.session.replaying:
        _recorded_as(scope, "process", None)
    if (scope := process_scope()) and not scope.session.ended:
        return None
    if recording := _made(make):
        set_process_scope(recording.root)
    return recording


def _note_earlier_runs(recording: Recording) -> None:
    """A script that makes several runs has to get through the earlier ones when it is run again."""
    if len(_script_runs) > MOST_EARLIER:
        recording.note("earlier", b"null")
    elif callsite.straight_from_main():
        if _script_runs:
            recording.note("earlier", orjson.dumps(_script_runs))
        _script_runs.append(f"{recording.trace_id}:{recording.delivery.run_id}")


class _Unrecorded(Session):
    """Stands in for a recording that could not be started."""

    trace_id = "0" * 32

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        return UNRECORDED


def _made(make: Callable[[], Recording]) -> Recording | None:
    try:
        return make()
    except UsageError:
        raise
    except Exception as error:  # the user's sampler or id generator, say
        logging.getLogger("otel_replay").warning("Could not start recording: %s", type(error).__name__)
        return None


def _recorded_as(scope: Scope, kind: str, name: str | None) -> Replay | None:
    """The replay, if the run that its program now opens is the recorded one."""
    replay = cast("Replay", scope.session)
    if not hasattr(replay, "tape") or replay.tape.kind != kind or name not in (None, replay.tape.name):
        return None
    return replay if replay.rewind() else None
