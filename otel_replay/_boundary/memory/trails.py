"""What the body of a cached function got from the outside, so that a later run's hit can take it along."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from otel_replay._boundary.session import Scope
from otel_replay._data.tasks import root_of
from otel_replay.tape import Input, Step

_MOST_BYTES = 1 << 20
_MOST_SECRETS = 100
# Inputs of these kinds mean the same in any run. Variables need no trail, since every run carries them.
_PORTABLE = ("download",)


class Trail:
    """The steps, values and inputs of one call of a body, which a recording adds while it is `open`.

    `run` stands for the recording, and `root` is the tool's body that the call lies in, or "". The steps
    are redacted. A trail that is not `whole` holds nothing, since it was too long or had a gap.
    It still has its `secrets`: a redactor for each step that held any, which has learned them.
    """

    __slots__ = (
        "_inner",
        "inputs",
        "open",
        "root",
        "run",
        "secrets",
        "size",
        "steps",
        "values",
        "waits",
        "whole",
        "wrote",
    )

    def __init__(self, run: object, root: str) -> None:
        self.run, self.root = run, root
        self.open = self.whole = True
        self.waits = False  # the body had sync points or tasks
        self.size = 0
        self._inner: set[Trail] = set()
        self.secrets: list[Any] = []
        self.steps: list[Step] = []
        self.values: list[tuple[str, str, Any]] = []  # each with its kind and reader
        self.inputs: list[Callable[[Scope], None]] = []  # each puts one on the tape of another run
        self.wrote: list[str] = []  # the tape's name of a file or folder, each time that it changed one

    @property
    def is_empty(self) -> bool:
        """Whether the body only computed."""
        return self.whole and not (self.size or self.waits)

    def add_step(self, step: Step) -> None:
        if self._has_room(len(step.body) + sum(map(len, step.parts))):
            self.steps.append(step)

    def add_secrets(self, *redactors: Any) -> None:
        self.secrets = [*self.secrets, *redactors][-_MOST_SECRETS:]

    def add_value(self, kind: str, reader: str, value: Any) -> None:
        # cachetools reads the clock for a hit too.
        if not kind.startswith("cachetools:") and self._has_room(0):
            self.values.append((kind, reader, value))

    def add_input(self, found: Input) -> None:
        if found.kind in _PORTABLE:
            self.add_finding(
                lambda scope: scope.session.keep_input(scope, replace(found)), len(found.content)
            )

    def add_finding(self, keep_again: Callable[[Scope], None], size: int) -> None:
        """Add an input that its instrumentor has to put on another run's tape, as `keep_again` does."""
        if self._has_room(size):
            self.inputs.append(keep_again)

    def add_write(self, names: tuple[str, ...], count_again: Callable[[Scope], None]) -> None:
        """Add a change of files, which `count_again` counts in another run."""
        self.add_finding(count_again, 0)
        if self.whole:
            self.wrote += names

    def extend(self, inner: Trail) -> None:
        """Add the trail of a cached function that this body has called."""
        if inner.is_empty or inner in self._inner:
            return
        self._inner.add(inner)
        self.waits |= inner.waits
        self.add_secrets(*inner.secrets)
        if not inner.whole:
            self.give_up()
        elif inner.size and self._has_room(inner.size):
            self.steps += inner.steps
            self.values += inner.values
            self.inputs += inner.inputs
            self.wrote += inner.wrote

    def close(self) -> None:
        """Say that the body has ended."""
        self.open = False
        self._inner.clear()

    def give_up(self) -> None:
        """Say that the body can't be run against this trail."""
        self.whole, self.size = False, 0
        self.steps, self.values, self.inputs, self.wrote = [], [], [], []

    def _has_room(self, size: int) -> bool:
        if self.whole:
            self.size += size + 100
            if self.size > _MOST_BYTES:
                self.give_up()
        return self.whole


class Inherited(deque[Any]):
    """The `secrets` of the trails that a recording's hits have used, until its redactor has learned them."""


# On replay, whether the calling code is a body that the recorded run did not run, since it had a hit.
retracing: ContextVar[bool] = ContextVar("otel_replay.retracing", default=False)
following: ContextVar[Trail | None] = ContextVar("otel_replay.trail", default=None)


def trail_of(run: object, task: str) -> Trail | None:
    """Return the open trail that takes what `task` does, if any. `run` is the recording's `states`."""
    trail = following.get()
    return trail if trail and trail.open and trail.run is run and trail.root == root_of(task) else None
