"""Sync points: the moments whose place in a run's order a recording keeps and a replay repeats."""

from __future__ import annotations

import sys
from collections.abc import Callable

from otel_replay._boundary import Role, Scope, Session, starter
from otel_replay._boundary.callsite import Origin, origin
from otel_replay._boundary.values import helped
from otel_replay._data.tasks import Label

_PASSING_ON = (
    *("otel_replay._boundary.", "wrapt.", "queue:Queue.get_nowait", "queue:Queue.put_nowait"),
    *(f"{__package__}.queues:_get", f"{__package__}.stranded:wait"),
)

# By replay and name, the waits that an alarm is to interrupt, and what sets that alarm off.
interruptions: dict[tuple[Session, str], Callable[[], None]] = {}


class SyncPoint:
    """A moment that may come, such as a timer's firing. Making one announces it to the run.

    `taped` is true in a replay whose tape says whether and when the moment comes.
    `signalled` is true for a wait in which an alarm went off, as it will again on replay.
    """

    __slots__ = ("name", "scope", "session", "signalled", "taped")

    def __init__(self, scope: Scope, name: str) -> None:
        self.scope, self.session, self.name = scope, scope.session, name
        self.signalled = False
        self.taped = self.session.expect(scope, name)

    def came(self) -> bool:
        """Whether the tape says that the moment came in the recording."""
        return self.taped and self.session.will_reach(self.name)

    def withdraw(self) -> None:
        """While recording, take back `reach`: the moment has no place in the run's order after all."""
        self.session.expect(self.scope, self.name)

    def reach(self) -> None:
        """The moment is now. A replay blocks until all that came before it has happened."""
        self.session.reach(self.scope, self.name)


def sync_point(scope: Scope, label: Label) -> SyncPoint | None:
    """The task's next sync point with that label, or None if the calling code's waits stay off the tape."""
    owner = starter(2)
    if owner is None or not (owner.records_waits or (owner.is_helper and helped())):
        return None
    return _announce(scope, label.made_by(owner.package))


def users_point(scope: Scope, label: Label) -> SyncPoint:
    """The task's next sync point with that label, for a wait that the user's own code or a timer makes."""
    return _announce(scope, label.made_by(""))


def _announce(scope: Scope, label: str) -> SyncPoint:
    point = SyncPoint(scope, scope.name(label))
    if point.taped and (ring := interruptions.pop((scope.session, point.name), None)):
        ring()
    return point


def called_by_user() -> bool:
    """Whether the user's own code has called the function that the calling wrapper stands for.

    The standard library builds one wait on another, and other libraries poll as often as timing has it.
    """
    caller = _caller()
    # A finaliser runs whenever the collector does.
    return caller.role is Role.USER and caller.code.co_name != "__del__"


def called_by_timer() -> bool:
    """Whether a `threading.Timer` has. It is a job of its own, with none of the user's code on its stack."""
    return _caller().name == "threading:Timer.run"


def _caller() -> Origin:
    """The function that has called the wrapper two frames up."""
    frame = sys._getframe(2)
    while frame.f_back and origin(frame := frame.f_back).name.startswith(_PASSING_ON):
        pass
    return origin(frame)


def take_position(scope: Scope, label: Label) -> None:
    """Make this very moment part of the run's order."""
    if point := sync_point(scope, label):
        point.reach()
