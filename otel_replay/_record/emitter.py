"""From a run's events to its spans: redact, write, deliver."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import orjson

from otel_replay import _wire as wire
from otel_replay._boundary import Call, outcomes
from otel_replay._boundary.patching import switched_off
from otel_replay._data import zones
from otel_replay._data.spans import Span, label
from otel_replay._deliver.delivery import Delivery
from otel_replay._record.scrub import Scrubber
from otel_replay._redaction import Redactor, is_secret_variable
from otel_replay._settings import Settings
from otel_replay._wire.pieces import SPILL_NAME
from otel_replay.tape import Attributes, Outcome, Step, Tape

# An implicit run that has called no model or tool yet leaves this much work undone, since most
# never will. Past that its events are compressed, and past the last limit given up.
_UNDONE_EVENTS, _UNDONE_BYTES, _DORMANT_BYTES = 32, 1 << 20, 16 << 20


def now_ns() -> int:
    return time.time_ns()


class Emitter:
    def __init__(
        self, name: str, kind: str, start_ns: int, delivery: Delivery, settings: Settings, dormant: bool
    ) -> None:
        self.header = Tape(delivery.trace_id, delivery.run_id, name, kind, start_ns)
        self.dormant = dormant
        self.settings = settings
        # Gives further notes whenever an event is written, and is told whether that is the last.
        self.notes: Callable[[Redactor, bool], dict[str, bytes]] | None = None
        self.links: tuple[tuple[str, str], ...] = ()
        self._delivery = delivery
        self._writing: tuple[Scrubber, wire.Writer] | None = None
        self._undone: list[tuple[wire.Event, Call | None]] = []
        self._undone_bytes = 0
        self._unsent: list[tuple[Span, list[str]]] = []
        self._unsent_bytes = 0
        self._gaps: list[str] = []

    def emit(self, event: wire.Event, call: Call | None) -> None:
        if not (self.dormant or self._undone or self._unsent):
            pieces = self._write(event, call)
            return self._delivery.send(self._span(event.step), pieces)
        self._undone.append((event, call))
        if self.dormant and call and event.step:
            self._undone_bytes += len(call.body) + sum(map(len, event.step.parts))
            if len(self._undone) < _UNDONE_EVENTS and self._undone_bytes < _UNDONE_BYTES:
                return
        self._catch_up()

    def close(
        self, event: wire.Event, name: str, steps: int, error: BaseException | None, failed: bool, result: Any
    ) -> None:
        self._catch_up()
        scrubber = self._start(event)[0]
        try:
            outcome = outcomes.outcome(error, failed, result, scrubber.redactor)
        except Exception as fault:
            outcome = Outcome(failed)
            event.gaps.append(f"the run's outcome could not be recorded ({type(fault).__name__})")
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

    def forget(self) -> None:
        self._writing = None
        self._undone, self._unsent = [], []

    def _catch_up(self) -> None:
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
        if self._writing is None:
            redactor = Redactor(self.settings.rules)
            _describe_process(self.header, redactor)
            if names := _secret_variables(tuple(getattr(os.environ, "_data", os.environ))):
                event.notes["environment"] = names
            self._writing = Scrubber(redactor), wire.Writer(self.header, redactor.data)
        return self._writing

    def _write(self, event: wire.Event, call: Call | None) -> list[str]:
        scrubber, writer = self._writing or self._start(event)
        if self._gaps:
            event.gaps += self._gaps
            self._gaps = []
        step, length = event.step, self._delivery.prepare()
        try:
            if self.notes:
                event.notes |= self.notes(scrubber.redactor, event.outcome is not None)
            if event.notes or event.gaps:
                event.notes = {name: scrubber.redactor.data(note) for name, note in event.notes.items()}
                event.gaps = list(map(scrubber.redactor.text, event.gaps))
            if step and call:
                scrubber.request(step, call)
                return writer.write(event, length, lambda: scrubber.result(step, call))
            return writer.write(event, length)
        except Exception as fault:
            # What may not have been redacted is withheld. The step keeps its place, so replay can name it.
            event.notes = {}
            what = f"step {step.number}" if step else "part of the run"
            event.gaps = [f"{what} could not be recorded ({type(fault).__name__})"]
            if step:
                step.read_segments, step.partial, step.ending = list, True, "lacking"
                step.parts, step.positions, step.changed, step.error = [], step.positions[:1], b"", None
            return writer.write(event, length)

    def _span(self, step: Step | None) -> Span:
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
    header.name = redactor.text(header.name)
    header.command = redactor.argv(header.command or [sys.executable, *sys.orig_argv[1:]])
    with contextlib.suppress(OSError):
        header.directory = os.getcwd()
    header.python = "{}.{}.{}".format(*sys.version_info)
    header.hash_seed = os.environ.get("PYTHONHASHSEED", "")
    header.time_zone, header.utc_offset = zones.local_zone(), zones.utc_offset(header.start_ns)


@functools.lru_cache(maxsize=1)
def _secret_variables(variables: tuple[Any, ...]) -> bytes:
    """Their names alone, so that a replay can stand in for those that it lacks."""
    names = [name for name in map(os.fsdecode, variables) if name.isascii() and is_secret_variable(name)]
    return orjson.dumps(sorted(names)) if names else b""
