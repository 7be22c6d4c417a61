"""Decides what a new run is: a recording of its own, part of an open one, or the one being replayed."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from otel_replay import outcomes
from otel_replay.boundary import Call, OpenStep, Scope, Session, current, process_scope, set_process_scope
from otel_replay.boundary.calls import UNRECORDED
from otel_replay.errors import UsageError
from otel_replay.recording.session import Recording

if TYPE_CHECKING:
    from otel_replay.replaying.session import Replay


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
        replay = _recorded_as(scope, kind, name)
        return Run(replay.root, True) if replay else Run(scope, False)
    if scope is not None and getattr(scope.session, "kind", "") != "process":
        return Run(scope, False)
    recording = _made(make)
    return Run(recording.root if recording else Scope(_Unrecorded()), recording is not None)


def start_process(make: Callable[[], Recording]) -> Recording | None:
    """Make a new recording the run of all code that has no other, unless the process has one."""
    if (scope := current()) and scope.session.replaying:
        _recorded_as(scope, "process", None)
    if (scope := process_scope()) and not scope.session.gone:
        return None
    if recording := _made(make):
        set_process_scope(recording.root)
    return recording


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
