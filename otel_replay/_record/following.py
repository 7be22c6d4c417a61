"""Hands the start-up's log a copy of all that a recording takes down."""

from __future__ import annotations

import dataclasses
from time import perf_counter_ns
from typing import Any

from otel_replay._boundary import Call, OpenStep, Scope, StandIn, callsite, current, failsafe, fault
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.strands import Strand, stages
from otel_replay._record.session import Recording
from otel_replay._record.startup.log import StartupLog
from otel_replay._record.startup.stretch import Item, Noted
from otel_replay._record.steps import RecordedStep
from otel_replay.tape import Input, Step

_WHAT = "the process's start-up"
_OF_EVERY_RUN = ("variable", "host", "code")  # the kinds of input that each run has for the whole process

_classes: dict[type[Recording], type[Recording]] = {}  # the followed counterpart of each class of recording


def follow(recording: Recording, log: StartupLog) -> None:
    """Make a recording that has just been made part of the start-up. Other recordings pay nothing for it."""
    kind = type(recording)
    recording.__class__ = _classes.get(kind) or _classes.setdefault(
        kind, type(kind.__name__, (_Followed, kind), {})
    )
    assert isinstance(recording, _Followed)
    recording.log, recording.makers = log, {}
    recording.root = log.root(recording)


class _Followed(Recording):
    """A recording whose tasks are strands of the start-up. What happens inside a tool is left out."""

    log: StartupLog
    makers: dict[int, Strand]  # of the open steps, by number

    def _strand(self, scope: Scope | None) -> Strand | None:
        """Return `scope` if what it does now belongs to the start-up."""
        return scope if isinstance(scope, Strand) and (scope.head or not self.log.sealed) else None

    def begin(self, call: Call, scope: Scope, site: str, inner: str = "") -> OpenStep:
        opened = super().begin(call, scope, site, inner)
        try:
            if isinstance(opened, RecordedStep) and (strand := self._strand(scope)):
                self.makers[opened.step.number] = strand
                self.log.going_on(strand)
        except Exception as error:
            fault(error, _WHAT)
        return opened

    def finished(self, step: Step, call: Call) -> None:
        try:
            if strand := self.makers.pop(step.number, None):
                step.end_ns = self._epoch + perf_counter_ns()
                self.log.step(strand, step, call)
        except Exception as error:
            fault(error, _WHAT)
        super().finished(step, call)

    def value(self, scope: Scope, kind: str, reader: Origin, actual: Any, stand_in: StandIn[Any]) -> Any:
        try:
            if strand := self._strand(scope):
                self.log.value(strand, kind, reader, actual)
        except Exception as error:
            fault(error, _WHAT)
        return super().value(scope, kind, reader, actual, stand_in)

    def expect(self, scope: Scope, point: str) -> bool:
        try:
            if strand := self._strand(scope):
                self.log.waiting(strand, point)
        except Exception as error:
            fault(error, _WHAT)
        return super().expect(scope, point)

    def reach(self, scope: Scope, point: str) -> None:
        try:
            if isinstance(scope, Strand) and scope.waits:
                self.log.woke(scope, point)
        except Exception as error:
            fault(error, _WHAT)
        super().reach(scope, point)

    def keep_input(self, scope: Scope, found: Input) -> None:
        if found.kind not in _OF_EVERY_RUN:
            self._add(scope, found)
        super().keep_input(scope, found)

    def note(self, name: str, content: bytes) -> None:
        self._add(current(), Noted(name, content))
        super().note(name, content)

    def mark_inexact(self, what: str) -> None:
        with failsafe(_WHAT):
            if strand := self._strand(current()):
                # Only what every replay will come to is worth a warning, and not a script's own work.
                is_warned_of = strand.head is None and callsite.user_frame() and stages()
                self.log.add(strand, what if is_warned_of else str(what))
        super().mark_inexact(what)

    def _add(self, scope: Scope | None, item: Item) -> None:
        try:
            if strand := self._strand(scope):
                if isinstance(item, Input):
                    item = dataclasses.replace(item, task="", after=0)
                self.log.add(strand, item)
        except Exception as error:
            fault(error, _WHAT)
