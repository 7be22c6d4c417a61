"""Sync points: the moments whose place in a run's order a recording keeps and a replay repeats."""

from __future__ import annotations

from otel_replay._boundary import Scope, starter
from otel_replay._data.tasks import Label


class SyncPoint:
    """A moment that may come, such as a timer's firing. Making one announces it to the run.

    `taped` is true in a replay whose tape says whether and when the moment comes.
    """

    __slots__ = ("name", "scope", "session", "taped")

    def __init__(self, scope: Scope, name: str) -> None:
        self.scope, self.session, self.name = scope, scope.session, name
        self.taped = self.session.expect(scope, name)

    def came(self) -> bool:
        """Whether the tape says that the moment came in the recording."""
        return self.taped and self.session.will_reach(self.name)

    def reach(self) -> None:
        """The moment is now. A replay blocks until all that came before it has happened."""
        self.session.reach(self.scope, self.name)


def sync_point(scope: Scope, label: Label) -> SyncPoint | None:
    """The task's next sync point with that label, or None if the calling code's waits stay off the tape."""
    owner = starter(2)
    if owner is None or not owner.records_waits:
        return None
    return SyncPoint(scope, scope.name(label.made_by(owner.package)))


def take_position(scope: Scope, label: Label) -> None:
    """Make this very moment part of the run's order."""
    if point := sync_point(scope, label):
        point.reach()
