"""A whole tape as JSON, for scripts."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from otel_replay._data import code, contexts, http
from otel_replay._viewer.transcript import Transcript, TranscriptEntry, read
from otel_replay._viewer.values import Binary, plain
from otel_replay.tape import Failure

_RUN = ("trace_id", "run_id", "name", "kind", "start_ns", "end_ns", "command", "directory", "entry")
_ABOUT = ("python", "hash_seed", "time_zone", "forked_from", "excluded", "gaps")
_STEP = ("number", "kind", "name", "target", "site", "task", "parent", "read_only", "start_ns", "end_ns")


def lines(transcript: Transcript) -> Iterator[str]:
    """One document with a step on each line, so that only one whole request is held at a time."""
    tape, outcome = transcript.tape, transcript.tape.outcome
    run = {name: getattr(tape, name) for name in (*_RUN, *_ABOUT)} | {
        "state": transcript.state,
        "error": _failure(outcome.error if outcome else None),
        "result": plain(outcome.result) if outcome and outcome.result is not None else None,
        "code": dataclasses.asdict(code.recorded(tape)),
        "inputs": [
            dataclasses.asdict(found) | {"content": _content(found.content, True)}
            for found in tape.inputs
            if found.kind != code.KIND
        ],
        "outputs": [dataclasses.asdict(output) for output in tape.outputs],
        "notes": {name: _content(note, name.endswith("_body")) for name, note in tape.notes.items()},
        "values": [
            {"kind": r.kind, "task": r.task, "reader": r.reader, "values": r.values} for r in tape.reads
        ],
    }
    parts = tape.startup.parts if tape.startup else ()
    startup = ", ".join("".join(lines(read(part.tape))) for part in parts)
    yield f'{dumps(run)[:-1]}, "startup": [{startup}], "steps": ['
    for entry in transcript.entries:
        yield dumps(step(entry)) + ("" if entry is transcript.entries[-1] else ",")
    yield "]}"


def step(entry: TranscriptEntry) -> dict[str, Any]:
    """Return one step as the data that `show --json` prints."""
    this, answer, tokens = entry.step, entry.answer, entry.tokens
    result = answer.data
    if answer.head and isinstance(result, Binary):
        result = _content(http.body(this.parts), True)
    return {name: getattr(this, name) for name in _STEP} | {
        "ending": this.ending,
        "error": _failure(this.error if this.ending == "error" else None),
        "tokens": tokens and {"input": tokens[0], "output": tokens[1]},
        "request": _content(this.body, this.http),
        "context": {name: field.value for name, field in contexts.loads(this.context).items()},
        "status": answer.head and answer.head.status,
        "headers": answer.head and answer.head.headers,
        "streamed": answer.streamed,
        "result": result,
        "changed": plain(this.changed) if this.changed else None,
        "said": [
            {"role": block.role, "kind": block.kind, "name": block.name, "text": block.text}
            for block in (*entry.asked, *answer.blocks)
            if block.role
        ],
    }


def dumps(value: Any, indent: int | None = None) -> str:
    """In ASCII, and so inert on a terminal."""
    try:
        return json.dumps(value, indent=indent)
    except RecursionError:
        return json.dumps(value | dict.fromkeys(value.keys() & {"request", "result"}, "(too deep to show)"))


def _content(data: bytes, is_http: bool) -> Any:
    value = plain(data, http=is_http) if data else None
    return {"base64": base64.b64encode(data).decode()} if isinstance(value, Binary) else value


def _failure(error: Failure | None) -> dict[str, str] | None:
    return {"type": error.type, "message": error.message} if error else None
