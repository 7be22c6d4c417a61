"""Builds a tape from its events. They come from systems that others can write to: nothing is trusted."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeVar, get_args

import orjson
import zstandard

from otel_replay._data.spans import Span
from otel_replay._wire import pieces
from otel_replay._wire.bodies import Bodies
from otel_replay._wire.writing import HEADER_FIELDS
from otel_replay.errors import DamagedTape, LimitExceeded, NewerFormat
from otel_replay.tape import (
    FORMAT,
    Ending,
    Failure,
    Input,
    Outcome,
    Output,
    OutputKind,
    Reads,
    RunKind,
    Startup,
    StartupPart,
    Step,
    Tape,
)

T = TypeVar("T")

MOST_EVENT_BYTES = 128 << 20
MOST_FIELD_BYTES = 8 << 20
MOST_TAPE_BYTES = 256 << 20  # past this, also at most MOST_RATIO times the compressed size
MOST_RATIO = 20
MOST_STEPS = 200_000
MOST_STARTUP_PARTS = 5_000

# What parsed fields take in memory, which is counted against MOST_TAPE_BYTES before they are parsed.
_ITEM_BYTES, _CONTAINER_BYTES, _EVENT_BYTES = 40, 100, 500

_ENDINGS = get_args(Ending)
_LATEST_NS = 1 << 62


def decode(trace_id: str, run_id: str, events: Iterable[tuple[bytes, Span]]) -> Tape:
    """Return the tape that `events` make up. Raise `DamagedTape` or `NewerFormat` if they make none."""
    decoder = _Decoder(Tape(trace_id, run_id))
    try:
        for data, span in events:
            decoder.add(data, span)
    except (ValueError, TypeError, LookupError, AttributeError, zstandard.ZstdError) as error:
        raise DamagedTape(
            f"Trace {trace_id} is damaged: event {decoder.count} passes its checksum but cannot be read."
        ) from error
    tape = decoder.tape
    tape.steps.sort(key=lambda step: step.number)
    tape.end_ns = tape.end_ns or max((step.end_ns for step in tape.steps), default=tape.start_ns)
    return tape


def _typed(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise TypeError(kind)
    return value


def _time(value: Any) -> int:
    if not 0 <= _typed(int, value) < _LATEST_NS:
        raise ValueError(value)
    return int(value)


class _Decoder:
    """Reads one run's events in order, checking the type and the size of all that they hold.

    What a part of a start-up holds counts against the limits of `outer`, which reads the run that carries it.
    """

    def __init__(self, tape: Tape, outer: _Decoder | None = None) -> None:
        self.tape = tape
        self._outer = outer
        self._steps = 0
        self.count = 0
        self._inflater = zstandard.ZstdDecompressor(max_window_size=8 << 20).decompressobj()
        self._inflated = self._compressed = 0
        self._bodies = Bodies()
        self._reads: dict[tuple[str, str, str], Reads] = {}
        self._numbers: set[int] = set()
        self._content = memoryview(b"")
        self._at = 0

    def add(self, data: bytes, span: Span) -> None:
        """Add the next event to the tape. `span` is the span that carried it."""
        tape = self.tape
        fields = self._fields(data)
        if tape.closed:
            raise ValueError("an event after the last")
        if not self.count:
            self._header(fields)
        for kind, task, reader, shape, values in fields.get("reads", ()):
            key = _typed(str, kind), _typed(str, task), _typed(str, reader)
            if key not in self._reads:
                tape.reads.append(self._reads.setdefault(key, Reads(*key, _typed(int, shape), [])))
            self._reads[key].values += _typed(list, values)
        for point, position in fields.get("marks", {}).items():
            tape.sync_points[point] = _typed(int, position)
        tape.gaps += [_typed(str, what) for what in fields.get("lacks", ())]
        for name, size in fields.get("notes", {}).items():
            tape.notes[name] = self._blob(size)
        tape.inputs += [self._input(*each) for each in fields.get("inputs", ())]
        for job, size in fields.get("startup", ()):
            self._startup(_typed(str, job), self._blob(size), span)
        for kind, *texts in fields.get("outputs", ()):
            tape.outputs.append(Output(OutputKind(kind), *(_typed(str, text) for text in texts)))
        if "step" in fields:
            tape.steps.append(self._step(fields["step"], span))
            (self._outer or self)._steps += 1
        self.count += 1
        if close := fields.get("close"):
            if close["events"] != self.count:
                raise ValueError("another count of events")
            tape.end_ns = _time(tape.start_ns + close["end"])
            error = self._failure(close["error"])
            result = None if close["result"] is None else self._blob(close["result"])
            tape.outcome = Outcome(bool(close["failed"]), error, result)
        if (self._outer or self)._steps > MOST_STEPS:
            raise self._too_much(f"over {MOST_STEPS:,} steps")

    def _startup(self, job: str, stored: bytes, span: Span) -> None:
        """Add a part to the tape's start-up. It is a stream of events, each after its size."""
        if self._outer or not stored:
            raise ValueError("no part of a start-up")
        startup = self.tape.startup = self.tape.startup or Startup()
        if len(startup.parts) >= MOST_STARTUP_PARTS:
            raise self._too_much(f"a start-up of over {MOST_STARTUP_PARTS:,} parts")
        tape = Tape(self.tape.trace_id, self.tape.run_id)
        decoder, span, at = _Decoder(tape, self), dataclasses.replace(span, attributes={}), 0
        while at < len(stored):
            start, at = at + 4, at + 4 + int.from_bytes(stored[at : at + 4])
            decoder.add(stored[start:at], span)
        startup.parts.append(StartupPart(tape, tape.name, bool(tape.entry), job, stored))

    def _fields(self, data: bytes) -> Any:
        """Open an event: a line of JSON, then the blobs whose sizes it gives."""
        self._content.release()
        content = self._inflate(data)
        self._content, self._at = memoryview(content), content.index(b"\n") + 1
        if self._at > MOST_FIELD_BYTES:
            raise self._too_much(f"an event with over {MOST_FIELD_BYTES >> 20} MiB of fields")
        line = content[: self._at]
        containers = line.count(b"[") + line.count(b"{")
        self._spend(_EVENT_BYTES + _ITEM_BYTES * line.count(b",") + _CONTAINER_BYTES * containers)
        return orjson.loads(line)

    def _inflate(self, data: bytes) -> bytearray:
        """Decompress an event a little at a time, so that a limit is met before memory runs out."""
        self._compressed += len(data)
        content = bytearray()
        # A block of 128 KiB takes at least 4 bytes, so one slice gives at most 16 MiB.
        for start in range(0, len(data), 512):
            part = self._inflater.decompress(data[start : start + 512])
            self._spend(len(part))
            if len(content) + len(part) > MOST_EVENT_BYTES:
                raise self._too_much(f"an event of over {MOST_EVENT_BYTES >> 20} MiB")
            content += part
        return content

    def _spend(self, size: int) -> None:
        if self._outer:
            self._outer._spend(size)
            return
        self._inflated += size
        if self._inflated > MOST_TAPE_BYTES and self._inflated > MOST_RATIO * self._compressed:
            raise self._too_much(f"over {MOST_TAPE_BYTES >> 20} MiB, {MOST_RATIO} times its own size")

    def _header(self, fields: dict[str, Any]) -> None:
        """Read the run's own fields from its first event."""
        self.tape.format = _typed(int, fields["format"])
        if self.tape.format > FORMAT:
            raise NewerFormat("This tape is in a newer format. To replay it, upgrade otel-replay.")
        for name, kind in HEADER_FIELDS.items():
            setattr(self.tape, name, _typed(kind, fields["run"][name]))
        self.tape.kind = RunKind(self.tape.kind)
        _time(self.tape.start_ns)
        self.tape.excluded = _typed(list, fields["run"].get("excluded", []))
        for word in self.tape.command + self.tape.excluded:
            _typed(str, word)

    def _input(
        self, kind: Any, name: Any, size: Any, caption: Any, task: Any, after: Any, site: Any
    ) -> Input:
        for text in (kind, name, caption, task, site):
            _typed(str, text)
        return Input(kind, name, self._blob(size), caption, task, _typed(int, after), site)

    def _step(self, fields: dict[str, Any], span: Span) -> Step:
        """Return the step that an event holds."""
        get = fields.get
        number = _typed(int, fields["number"])
        if number < 1 or number in self._numbers or fields["ending"] not in _ENDINGS:
            raise ValueError(number)
        self._numbers.add(number)
        items: list[bytes | tuple[int, int, int]] = [
            self._blob(item)
            if type(item) is int
            else (_typed(int, item[0]), _typed(int, item[1]), _typed(int, item[2]))
            for item in get("body", ())
        ]
        self._bodies.add(number, items)
        start_ns = _time(self.tape.start_ns + 1000 * get("start", 0))
        step = Step(
            number,
            _typed(str, get("kind", "")),
            _typed(str, get("name", "")),
            _typed(str, get("target", "")),
            functools.partial(self._bodies.read, number),
            parts=list(map(self._blob, get("parts", ()))),
            context=self._blob(get("context", 0)),
            changed=self._blob(get("changed", 0)),
            error=self._failure(get("error")),
            ending=fields["ending"],
            http=bool(get("http")),
            partial=bool(get("partial")),
            read_only=bool(get("read_only")),
            task=_typed(str, get("task", "")),
            inner=_typed(str, get("inner", f"s{number}")),
            parent=_typed(int, get("parent", 0)),
            site=_typed(str, get("site", "")),
            start_ns=start_ns,
            end_ns=_time(start_ns + 1000 * get("took", 0)),
            positions=list(accumulate(_typed(int, distance) for distance in get("turns", ()))),
            attributes={name: value for name, value in span.attributes.items() if not pieces.is_tape(name)},
        )
        if not 0 <= step.parent < number or (step.ending == "error" and step.error is None):
            raise ValueError(number)
        return step

    def _blob(self, size: Any) -> bytes:
        start, self._at = self._at, self._at + _typed(int, size)
        if not start <= self._at <= len(self._content):
            raise ValueError(size)
        return self._content[start : self._at].tobytes()

    def _failure(self, fields: Any) -> Failure | None:
        if fields is None:
            return None
        return Failure(_typed(str, fields[0]), _typed(str, fields[1]), self._blob(fields[2]))

    def _too_much(self, what: str) -> LimitExceeded:
        return LimitExceeded(f"Trace {self.tape.trace_id} is refused: its tape holds {what}.")
