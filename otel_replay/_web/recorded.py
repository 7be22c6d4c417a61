"""Reads a web request and its response back from the notes of a tape."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import orjson

from otel_replay._web.exchange import LONGEST_REQUEST, Headers, Protocol
from otel_replay.errors import DamagedTape, UsageError
from otel_replay.tape import Note, Tape


@dataclass(slots=True)
class Request:
    """A recorded request. Its path and query are still percent-encoded.

    `basic` is the redacted user and password of HTTP Basic, if it had them. `replaced` names the headers
    that are the caller's and not the tape's.
    """

    protocol: Protocol
    method: str
    scheme: str
    root: str
    path: str
    query: str
    headers: Headers
    client: list[Any]
    server: list[Any]
    body: bytes
    basic: list[str] = field(default_factory=list)
    replaced: Set[str] = frozenset()


@dataclass(slots=True)
class Answer:
    """A recorded response. Its body is None if that was not kept."""

    status: int
    headers: Headers
    body: bytes | None


def is_request(tape: Tape) -> bool:
    """Tell whether the run is a web request that can be sent again."""
    return Note.REQUEST in tape.notes


def read_request(tape: Tape, replaced: Mapping[str, str]) -> Request:
    """Return the tape's request, with the headers in `replaced` in place of those of the same name."""
    if not is_request(tape):
        raise UsageError(f"Trace {tape.trace_id} is not the run of a web request.")
    body = tape.notes.get(Note.REQUEST_BODY, b"")
    try:
        head = orjson.loads(tape.notes[Note.REQUEST])
        path, _, query = head["target"].partition("?")
        dropped = {name.lower() for name in replaced}
        headers = [(name.lower(), value) for name, value in head["headers"] if name.lower() not in dropped]
        headers += [(name.lower(), value) for name, value in replaced.items()]
        headers += [("content-length", str(len(body)))] if body else []
        "".join([query, *(name + value for name, value in headers)]).encode("latin-1")  # or it raises
        protocol = Protocol(head["protocol"])
        method, scheme, root = str(head["method"]), str(head["scheme"]), str(head["root"])
        client, server = list(head["client"]), list(head["server"])
        whole, basic = head["whole"], list(map(str, head.get("basic", ())))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedTape(f"Trace {tape.trace_id} holds a web request that cannot be read.") from error
    if not whole:
        raise UsageError(
            f"The request's body was not kept: it is over {LONGEST_REQUEST >> 20} MiB, or its encoding is "
            "unknown. Call the application yourself inside `with otel_replay.replay(...)`."
        )
    return Request(protocol, method, scheme, root, path, query, headers, client, server, body, basic, dropped)


def read_answer(tape: Tape) -> Answer | None:
    """Return the tape's response. A tape that was never closed has none."""
    if Note.RESPONSE not in tape.notes:
        return None
    try:
        head = orjson.loads(tape.notes[Note.RESPONSE])
        headers = [(str(name), str(value)) for name, value in head["headers"]]
        return Answer(
            int(head["status"]), headers, tape.notes.get(Note.RESPONSE_BODY, b"") if head["whole"] else None
        )
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedTape(f"Trace {tape.trace_id} holds a web response that cannot be read.") from error
