"""The tasks of a process's start-up, which a recording and a replay have to tell apart in the same way.

A server starts its application by other tasks than a replay does, so their names say nothing. What
counts is whether a task is the start-up's main flow or runs beside it, and where it waits.
"""

from __future__ import annotations

import sys
from types import FrameType

from otel_replay._boundary import callsite
from otel_replay._boundary.session import Scope, Session
from otel_replay._data.tasks import Label, label_of

# A task that one of these starts carries the main flow on, as that of a lifespan does.
_SERVERS = frozenset(
    {"uvicorn", "gunicorn", "hypercorn", "daphne", "granian", "starlette", "asgi_lifespan", "otel_replay"}
)
_POOLS = frozenset({"psycopg_pool"})  # their workers serve the process
_TIMED = frozenset({Label.SLEEP, Label.PAUSE, Label.TIMER, Label.TIMEOUT, Label.FAILED})
_MOST_WAITS = 100

BESIDE = "/background"  # in a start-up's tape, the task of all that was not done by its main flow


class Strand(Scope):
    """A task of the start-up.

    `head` is None for the main flow. For a background task, it is the outermost one that it descends from.
    `round` is the session's note of what the task has been busy with since it, or an ancestor, last woke.
    """

    __slots__ = ("head", "round", "tag", "waits")

    def __init__(self, session: Session, task: str = "", parent: Strand | None = None) -> None:
        super().__init__(session, task)
        self.head: Strand | None = parent.head if parent else None
        self.round: object = parent.round if parent else None
        self.tag = ""  # tells a background task from its siblings
        self.waits: dict[str, str] = {}  # the places of its latest timed waits, by their sync points

    def child(self, label: str) -> Scope:
        child = super().child(label)
        package = label.partition(".")[0]
        if package in _POOLS:
            return self.session.background or child
        strand = type(self)(self.session, child.task, self)
        strand.started_in, strand.site = child.started_in, child.site
        if package in _SERVERS:  # also of one that the program runs on a thread or task of its own
            strand.head = strand.round = None
        else:
            strand.head, strand.tag = strand.head or strand, child.task.rpartition("/")[2]
        return strand

    def beside(self) -> Strand:
        """Return the background task that a timer of this one's sets going, under the same name."""
        if self.head:
            return self
        twin = type(self)(self.session, self.task, self)
        twin.head, twin.jobs, twin._counts = twin, self.jobs, self._counts
        return twin

    @property
    def busy_place(self) -> str:
        """The place of what a background task does with no timed wait before it, as a long poll does."""
        return f"call  {self.head.tag if self.head else ''}"

    def begin_wait(self, point: str) -> str:
        """Return the place of a timed wait that may begin a round, or "" for any other sync point.

        It names the kind of wait, the user's function that waits, and the task among its siblings.
        """
        label = label_of(point)
        if label not in _TIMED or (self.head is None and label != Label.TIMER):
            return ""
        frame = callsite.user_frame()
        if len(self.waits) >= _MOST_WAITS:  # most timeouts never run out
            del self.waits[next(iter(self.waits))]
        place = self.waits[point] = f"{label} {callsite.origin(frame).name if frame else ''} {self.tag}"
        return place

    def end_wait(self, point: str) -> str:
        """Return the place of the timed wait that has run out, or "" for any other sync point."""
        return self.waits.pop(point, "")


def stages() -> list[str]:
    """Return what the caller works for: the imports under way, if one is the user's, or else a lifespan.

    The list is empty if it is neither.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (found := callsite.origin(frame)).name != "asyncio.events:Handle._run":
        name = found.code.co_name
        if name == "<module>" and not found.package and frame.f_globals.get("__name__") != "__main__":
            return [f"import {module}" for module in list(callsite.imports_under_way)]
        if name.endswith("lifespan") or (found.package and name == "startup"):
            return ["lifespan"]
        frame = frame.f_back
    return []
