"""One part of a recorded start-up, ready to hand out its steps and values."""

from __future__ import annotations

import dataclasses
from typing import TypeVar

from otel_replay._boundary import Call, StandIn
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.strands import BESIDE
from otel_replay._boundary.values import is_optional, optional
from otel_replay._redaction import Redactor
from otel_replay._replay.matching import CallKey, Matcher
from otel_replay._replay.values import Values
from otel_replay.tape import StartupPart, Step

T = TypeVar("T")


class Part:
    """Hands out each step and value of `recorded` once. Any of them may go unused."""

    def __init__(self, recorded: StartupPart, redactor: Redactor) -> None:
        self.tape = tape = recorded.tape
        self.place, self.wakes, self.job = recorded.place, recorded.wakes, recorded.job
        self.matcher = Matcher([step for step in tape if not step.parent], redactor, tape.format)
        self._tasks = {(each.kind, each.reader, each.task) for each in tape.reads}
        self.restart_values()

    def restart_values(self) -> None:
        """Hand out the values from the first again."""
        reads = [dataclasses.replace(each, kind=_optional(each.kind)) for each in self.tape.reads]
        self._values = Values(self.tape, reads)

    def take(self, call: Call, task: str) -> Step | None:
        """Use up and return the step that the call repeats, if there is one."""
        if step := self.matcher.find(CallKey(call, self.matcher), task, 0):
            self.matcher.use(step)
        return step

    def take_alike(self, call: Call, task: str, site: str) -> Step | None:
        """Use up and return the task's next step if it is this call with other details, such as a count."""
        step = self.upcoming(task)
        if step is None or step.kind != call.kind:
            return None
        if step.name != call.name and step.site.partition(" in ")[2] != site.partition(" in ")[2]:
            return None
        self.matcher.use(step)
        return step

    def upcoming(self, task: str) -> Step | None:
        """Return the task's next unused step."""
        return next(self.matcher.unused(task), None)

    def value(self, kind: str, task: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        """Return the reader's next recorded value, or else `actual`."""
        other = "" if task else BESIDE  # a server that we don't know makes its lifespan a background task
        if (kind, reader.name, task) not in self._tasks and (kind, reader.name, other) in self._tasks:
            task = other
        return self._values.take(_optional(kind), task, reader, actual, stand_in)


def _optional(kind: str) -> str:
    return kind if is_optional(kind) else optional("startup", kind)
