"""Turns a run's events into spans: it redacts them, writes them, and hands them to the delivery."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import orjson

from otel_replay import _wire as wire
from otel_replay._boundary import Call, fault, outcomes
from otel_replay._boundary.faults import gap
from otel_replay._boundary.gaps import Gap
from otel_replay._boundary.patching import excluded, switched_off
from otel_replay._data import zones
from otel_replay._data.spans import Span, label
from otel_replay._deliver.delivery import Delivery
from otel_replay._record.scrub import Scrubber, redacted_input
from otel_replay._redaction import Redactor, is_secret_variable
from otel_replay._settings import Settings
from otel_replay._wire.pieces import SPILL_NAME
from otel_replay.tape import Attributes, Note, Outcome, RunKind, Step, Tape

# An implicit run that has called no model or tool yet leaves this much work undone, since most
# never will. Past that its events are compressed, and past the last limit given up.
_UNDONE_EVENTS, _UNDONE_BYTES, _DORMANT_BYTES = 32, 1 << 20, 16 << 20


def now_ns() -> int:
    """Return the time since the epoch. A read by this module never goes on a tape."""
    return time.time_ns()


class Emitter:
    """Writes one run's events, in order. Its caller holds the run's lock, and is untracked.

    While it is `dormant` it holds them back, since the run may turn out not to be worth a tape.
    """

    def __init__(
        self, name: str, kind: RunKind, start_ns: int, delivery: Delivery, settings: Settings, dormant: bool
    ) -> None:
        self.header = Tape(delivery.trace_id, delivery.run_id, name, kind, start_ns)
        self.dormant = dormant
        self._unwarned: deque[Gap] = deque()
        self.settings = settings
        # Gives further notes whenever an event is written, and is told whether that is the last.
        self.notes: Callable[[Redactor, bool], dict[str, bytes]] | None = None
        # Gives the further parts of the process's start-up, and teaches the redactor their secrets.
        self.startup: Callable[[Redactor], list[tuple[str, bytes]]] | None = None
        self.inherited: list[Redactor] = []  # the next event's redactor learns their secrets
        self.links: tuple[tuple[str, str], ...] = ()
        self._delivery = delivery
        self._writing: tuple[Scrubber, wire.Writer] | None = None
        self._undone: list[tuple[wire.Event, Call | None]] = []
        self._undone_bytes = 0
        self._unsent: list[tuple[Span, list[str]]] = []
        self._unsent_bytes = 0
        self._gaps: list[str] = []

    def wake(self) -> None:
        """Say that the run will leave a tape, and give the warnings that were held back."""
        self.dormant = False
        if self._unwarned:
            self._give_warnings()

    def warn(self, found: Gap) -> None:
        """Warn of a gap, now or when the run wakes. The caller need not hold the run's lock."""
        self._unwarned.append(found)
        self._give_warnings()

    def _give_warnings(self) -> None:
        with contextlib.suppress(IndexError):  # there are no more
            while not self.dormant:
                self._unwarned.popleft().warn()

    def emit(self, event: wire.Event, call: Call | None) -> None:
        """Write an event, or hold it back. `call` describes the event's step, if it has one."""
        if not (self.dormant or self._undone or self._unsent):
            pieces = self._write(event, call)
            self._delivery.send(self._span(event.step), pieces)
            return
        self._undone.append((event, call))
        if self.dormant and call and event.step:
            self._undone_bytes += len(call.body) + sum(map(len, event.step.parts))
            self._undone_bytes += sum(len(found.content) for found in event.inputs)
            if len(self._undone) < _UNDONE_EVENTS and self._undone_bytes < _UNDONE_BYTES:
                return
        self._catch_up()

    def close(
        self, event: wire.Event, name: str, steps: int, error: BaseException | None, failed: bool, result: Any
    ) -> None:
        """Write the last event, with the run's outcome, on the run's own span."""
        self._catch_up()
        scrubber = self._start(event)[0]
        self._add_startup(event, scrubber.redactor)
        try:
            outcome = outcomes.outcome(error, failed, result, scrubber.redactor)
        except Exception as ours:
            fault(ours, "the run's outcome")
            outcome = Outcome(failed)
            event.gaps.append(gap(ours, "the run's outcome"))
        event.outcome = outcome
        event.gaps += switched_off.values()
        pieces = self._write(event, None)
        header, delivery = self.header, self._delivery
        attributes: Attributes = {
            wire.RUN_ATTRIBUTE: header.run_id,
            wire.OUTCOME_ATTRIBUTE: "failed" if outcome.failed else "ok",
            wire.STEPS_ATTRIBUTE: steps,
        }
        if outcome.error:
            attributes["error.type"] = label(outcome.error.type)
        name = label(scrubber.redactor.text(name))
        span = Span(header.trace_id, header.run_id, delivery.parent_id, name, header.start_ns, event.end_ns)
        span.attributes, span.error, span.links = attributes, outcome.failed, self.links
        delivery.close(span, pieces, outcome.failed)

    def redacted_copy(self, step: Step, call: Call) -> Step:
        """Return a finished step with its body, redacted as on this tape, for other runs to carry."""
        if self._undone:  # they may teach secrets
            self._catch_up()
        scrubber = self._writing[0] if self._writing else Scrubber(Redactor(self.settings.rules))
        clean = dataclasses.replace(step)
        scrubber.request(clean, call)
        body = [scrubber.redactor.data(call.body)]
        clean.read_segments = body.copy
        scrubber.result(clean, call)
        return clean

    def secrets_of(self, step: Step, call: Call) -> Redactor:
        """Return a redactor that has learned the secrets of one finished step, for other runs to inherit."""
        scrubber, copy = Scrubber(Redactor(self.settings.rules)), dataclasses.replace(step)
        scrubber.request(copy, call)
        scrubber.result(copy, call)
        return scrubber.redactor

    def forget(self) -> None:
        """Drop all that is held back, and what is kept for writing more."""
        self._writing = None
        self._undone, self._unsent = [], []

    def _catch_up(self) -> None:
        """Write the events that were held back, and deliver their spans unless the run is still dormant."""
        undone, self._undone, self._undone_bytes = self._undone, [], 0
        for event, call in undone:
            pieces = self._write(event, call)
            self._unsent.append((self._span(event.step), pieces))
            self._unsent_bytes += sum(map(len, pieces)) + 1000
        if not self.dormant:
            self._unsent.reverse()
            try:
                while self._unsent:
                    self._delivery.send(*self._unsent.pop())
            finally:
                self._unsent.reverse()
        elif self._unsent_bytes > _DORMANT_BYTES:
            self.forget()
            self._unsent_bytes = 0
            self._gaps = [f"over {_DORMANT_BYTES >> 20} MiB before the first model or tool call was dropped"]

    def _start(self, event: wire.Event) -> tuple[Scrubber, wire.Writer]:
        """Return what redacts and writes events. The first time, also describe the process on `event`."""
        if self._writing is None:
            redactor = Redactor(self.settings.rules, self.header.format)
            _describe_process(self.header, redactor)
            if names := _secret_variables(_variable_names()):
                event.notes[Note.SECRET_VARIABLES.value] = names
            self._writing = Scrubber(redactor), wire.Writer(self.header, redactor.data)
        while self.inherited:
            self._writing[0].redactor.inherit(self.inherited.pop())
        return self._writing

    def _add_startup(self, event: wire.Event, redactor: Redactor) -> None:
        try:
            event.startup += self.startup(redactor) if self.startup else ()
        except Exception as error:
            fault(error, "the process's start-up")
            event.gaps.append(gap(error, "the process's start-up"))

    def _write(self, event: wire.Event, call: Call | None) -> list[str]:
        """Redact an event and return its pieces. After a fault they hold a gap in place of its content."""
        scrubber, writer = self._start(event)
        if self._gaps:
            event.gaps += self._gaps
            self._gaps = []
        self._add_startup(event, scrubber.redactor)
        step, length = event.step, self._delivery.prepare()
        try:
            if self.notes:
                event.notes |= self.notes(scrubber.redactor, event.outcome is not None)
            if event.notes or event.gaps:
                event.notes = {name: scrubber.redactor.data(note) for name, note in event.notes.items()}
                event.gaps = list(map(scrubber.redactor.text, event.gaps))
            if step and call:  # first, since an input may hold the credential that a header shows to be one
                scrubber.request(step, call)
            if event.inputs:
                event.inputs = [redacted_input(found, scrubber.redactor) for found in event.inputs]
                if event.outcome is not None:  # a response may repeat a secret that only an input has named
                    event.notes = {name: scrubber.redactor.data(note) for name, note in event.notes.items()}
            if event.outputs:
                event.outputs = outcomes.redacted_outputs(event.outputs, scrubber.redactor)
            if step and call:
                return writer.write(event, length, lambda: scrubber.result(step, call))
            return writer.write(event, length)
        except Exception as error:
            what = f"step {step.number}" if step else "part of the run"
            fault(error, what)
            # What may not have been redacted is withheld. The step keeps its place, so replay can name it.
            event.notes, event.inputs, event.outputs, event.gaps = {}, [], [], [gap(error, what)]
            if step:
                step.read_segments, step.partial, step.ending = list, True, "lacking"
                step.parts, step.positions, step.changed, step.error = [], step.positions[:1], b"", None
                step.context = b""
            return writer.write(event, length)

    def _span(self, step: Step | None) -> Span:
        """Return the span for a step, or for an event that has none."""
        header, span_id = self.header, self._delivery.new_id()
        if step is None:
            now = now_ns()
            return Span(header.trace_id, span_id, header.run_id, SPILL_NAME, now, now)
        tool, attributes = step.kind == "tool", step.attributes
        name = f"execute_tool {label(step.name)}" if tool else label(step.name)
        if step.error and step.ending == "error":
            attributes["error.type"] = label(step.error.type)
        start, end, failed = step.start_ns, step.end_ns, "error.type" in attributes
        return Span(header.trace_id, span_id, header.run_id, name, start, end, attributes, failed, not tool)


def _describe_process(header: Tape, redactor: Redactor) -> None:
    """Put on the header what a replay needs to know of this process."""
    header.name = redactor.text(header.name)
    header.command = redactor.argv(header.command or [sys.executable, *sys.orig_argv[1:]])
    header.python = "{}.{}.{}".format(*sys.version_info)
    header.excluded = sorted({*header.excluded, *excluded})
    header.hash_seed = os.environ.get("PYTHONHASHSEED", "")
    header.time_zone, header.utc_offset = zones.local_zone(), zones.utc_offset(header.start_ns)


def _variable_names() -> tuple[str | bytes, ...]:
    """Return the names in the environment, undecoded where this Python allows it, which is much quicker."""
    return tuple(getattr(os.environ, "_data", os.environ))


@functools.lru_cache(maxsize=1)
def _secret_variables(variables: tuple[str | bytes, ...]) -> bytes:
    """Return as JSON the names of those that hold secrets, so that a replay can stand in for them."""
    names = [name for name in map(os.fsdecode, variables) if name.isascii() and is_secret_variable(name)]
    return orjson.dumps(sorted(names)) if names else b""
