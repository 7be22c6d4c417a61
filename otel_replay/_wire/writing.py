"""Turns a run's events into pieces."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import orjson
import zstandard

from otel_replay._wire.bodies import History
from otel_replay._wire.pieces import cut
from otel_replay.tape import Failure, Input, Outcome, Output, Reads, Step, Tape

HEADER_FIELDS = {
    "name": str,
    "kind": str,
    "start_ns": int,
    "command": list,
    "directory": str,
    "entry": str,
    "python": str,
    "hash_seed": str,
    "time_zone": str,
    "utc_offset": int,
    "forked_from": str,
}

# Small tables keep a thousand open runs in memory; the window still spans a dozen turns.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(1, window_log=16, hash_log=12, min_match=6)


@dataclass(slots=True)
class Event:
    """What has happened since the event before. All but a step's body is already redacted."""

    step: Step | None = None
    reads: list[Reads] = field(default_factory=list)
    sync_points: dict[str, int] = field(default_factory=dict)
    notes: dict[str, bytes] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    outcome: Outcome | None = None  # closes the tape
    end_ns: int = 0
    startup: list[tuple[str, bytes]] = field(default_factory=list)  # parts from `nest`, each with its job


class Writer:
    """One run's stream of events. `redact` is given each new segment of a request."""

    def __init__(self, header: Tape, redact: Callable[[bytes], bytes]) -> None:
        self._header = header
        self._redact = redact
        self._history = History()
        # A chunker, because the other interfaces each hold on to a buffer of 128 KiB.
        compressor = zstandard.ZstdCompressor(compression_params=_COMPRESSION)
        self._compressor: Any = compressor.chunker(chunk_size=4096)
        self._count = 0

    def write(self, event: Event, length: int, after_body: Callable[[], object] | None = None) -> list[str]:
        """Do as `pack` does, and return the event in pieces of at most `length` characters."""
        data = self.pack(event, after_body)
        return cut(self._header.run_id, self._count - 1, data, length)

    def pack(self, event: Event, after_body: Callable[[], object] | None = None) -> bytes:
        """Return the next event of the stream, compressed. If this raises, nothing was written.

        `after_body` is the moment to redact the step's result, which may repeat a secret of its request.
        """
        blobs: list[bytes] = []
        fields: dict[str, Any] = {}
        if not self._count:
            fields["format"] = self._header.format
            fields["run"] = {name: getattr(self._header, name) for name in HEADER_FIELDS}
            if self._header.excluded:
                fields["run"]["excluded"] = self._header.excluded
        if event.reads:
            fields["reads"] = [(r.kind, r.task, r.reader, r.shape, r.values) for r in event.reads]
        if event.sync_points:
            fields["marks"] = event.sync_points
        if event.gaps:
            fields["lacks"] = event.gaps
        if event.notes:
            fields["notes"] = {name: _blob(blobs, content) for name, content in event.notes.items()}
        if event.inputs and self._header.format > 2:
            fields["inputs"] = [
                (i.kind, i.name, _blob(blobs, i.content), i.caption, i.task, i.after, i.site)
                for i in event.inputs
            ]
        if event.startup and self._header.format > 2:
            fields["startup"] = [(job, _blob(blobs, part)) for job, part in event.startup]
        if event.outputs and self._header.format > 1:
            fields["outputs"] = [(o.kind, o.name, o.content, o.site, o.source) for o in event.outputs]
        try:
            if event.step:
                fields["step"] = self._step(event.step, blobs, after_body)
            if outcome := event.outcome:
                fields["close"] = {
                    "events": self._count + 1,
                    "end": event.end_ns - self._header.start_ns,
                    "failed": outcome.failed,
                    "error": _failure(outcome.error, blobs),
                    "result": None if outcome.result is None else _blob(blobs, outcome.result),
                }
            content = b"".join([_json(fields), b"\n", *blobs])
        except BaseException:
            self._history = History()  # later requests must not refer to this one
            raise
        self._count += 1
        return b"".join([*self._compressor.compress(content), *self._compressor.flush()])

    def _step(
        self, step: Step, blobs: list[bytes], after_body: Callable[[], object] | None
    ) -> dict[str, Any]:
        """Return a step's fields, and add its body, parts and error to `blobs`."""
        body: list[object] = []
        for item in self._history.add(step.number, step.body):
            body.append(_blob(blobs, self._redact(item)) if type(item) is bytes else item)
        if after_body:
            after_body()
        distances, sizes, before = [], [], 0
        for position in step.positions:
            distances.append(position - before)
            before = position
        for part in step.parts:
            sizes.append(len(part))
        fields = {
            "kind": step.kind,
            "name": step.name,
            "target": step.target,
            "site": step.site,
            "http": step.http,
            "ending": step.ending,
            "number": step.number,
            "start": (step.start_ns - self._header.start_ns) // 1000,
            "took": (step.end_ns - step.start_ns) // 1000,
            "turns": distances,
            "body": body,
            "parts": sizes,
        }
        blobs += step.parts
        if step.task or step.partial or step.read_only:
            fields.update(task=step.task, parent=step.parent, partial=step.partial, read_only=step.read_only)
        if step.inner and step.inner != f"s{step.number}":
            fields["inner"] = step.inner
        if step.context and self._header.format > 1:
            fields["context"] = _blob(blobs, step.context)
        if step.changed or step.error:
            fields.update(changed=_blob(blobs, step.changed), error=_failure(step.error, blobs))
        return fields


def nest(events: list[bytes]) -> bytes:
    """Return a whole stream of packed events as one blob, for the event of another tape to hold."""
    return b"".join(len(event).to_bytes(4) + event for event in events)


def _blob(blobs: list[bytes], content: bytes) -> int:
    blobs.append(content)
    return len(content)


def _failure(error: Failure | None, blobs: list[bytes]) -> tuple[str, str, int] | None:
    return None if error is None else (error.type, error.message, _blob(blobs, error.stored))


def _json(fields: dict[str, Any]) -> bytes:
    try:
        return orjson.dumps(fields)
    except TypeError:  # a lone surrogate in a name, message or path
        import json

        return json.dumps(fields, ensure_ascii=False).encode("utf-8", "replace")
