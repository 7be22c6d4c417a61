"""What a request's client did, and when: how its body arrived, and where it hung up. A note keeps that."""

from __future__ import annotations

from typing import Any

import orjson

from otel_replay import _codec as codec
from otel_replay._data.tasks import child_name
from otel_replay.errors import DamagedTape
from otel_replay.tape import Tape

NOTE = "client"
TASK = "/client"  # owns the sync points at which the server answers the application
RECEIVE, SEND = "receive", "send"
GONE = -1  # in the place of a message's size, for `http.disconnect`

_MOST_MESSAGES, _MOST_REFUSALS = 4096, 8


def point(kind: str, number: int) -> str:
    """Return the name of the sync point at which that call of `receive` or `send` ends its wait."""
    return child_name(TASK, kind, number)


class Client:
    """One client's conduct. Calls are numbered from 1, and WSGI's `write` counts as a `send`."""

    receives = sends = 0  # the calls so far
    left_after: int | None = None  # it hung up after this many sends, or chunks of a WSGI body
    unread = 0  # bytes that the request announced and the application never got
    broken: BaseException | None = None  # what a read of `wsgi.input` raised
    spec = "2.3"  # the version of ASGI's HTTP messages
    http_version = "1.1"
    terminated = False  # the environment has `wsgi.input_terminated`

    def __init__(self) -> None:
        self.messages: list[tuple[int, int, bool]] = []  # the call that got each, its size, and `more_body`
        self.refusals: dict[int, bytes] = {}  # by the number of a send, the exception that it raised

    def note_message(self, number: int, size: int, more: bool) -> None:
        """Keep what a call of `receive` got. Past a limit, the last one stands for the rest of the body."""
        if len(self.messages) > _MOST_MESSAGES and self.messages[-1][2] and size != GONE:
            self.messages[-1] = self.messages[-1][0], size, more
        elif len(self.messages) <= _MOST_MESSAGES or self.messages[-1][1] != GONE:
            self.messages.append((number, size, more))

    def note_refusal(self, number: int, error: BaseException) -> None:
        """Keep the exception of a send."""
        if len(self.refusals) < _MOST_REFUSALS:
            self.refusals[number] = codec.dumps(error)

    def refusal(self, number: int) -> BaseException | None:
        """Return what that send raised, if anything. Past a limit, each raises as the last did."""
        if len(self.refusals) >= _MOST_REFUSALS:
            number = min(number, max(self.refusals))
        return _exception(self.refusals[number]) if number in self.refusals else None

    def stored(self) -> bytes:
        """Return the note."""
        return orjson.dumps(
            {
                "messages": self.messages,
                "refusals": [(number, orjson.Fragment(error)) for number, error in self.refusals.items()],
                "broken": orjson.Fragment(codec.dumps(self.broken)),
                "left_after": self.left_after,
                "unread": self.unread,
                "spec": self.spec,
                "http_version": self.http_version,
                "terminated": self.terminated,
            }
        )


def read_client(tape: Tape) -> Client:
    """Return the tape's client. Without a note it is one that sends its body at once, and stays."""
    client = Client()
    if NOTE not in tape.notes:
        return client
    try:
        note: dict[str, Any] = orjson.loads(tape.notes[NOTE])
        client.messages = [(int(number), int(size), bool(more)) for number, size, more in note["messages"]]
        client.refusals = {int(number): orjson.dumps(error) for number, error in note["refusals"]}
        client.broken = None if note["broken"] is None else _exception(orjson.dumps(note["broken"]))
        client.left_after = None if note["left_after"] is None else int(note["left_after"])
        client.unread, client.terminated = max(int(note["unread"]), 0), bool(note["terminated"])
        client.spec, client.http_version = str(note["spec"]), str(note["http_version"])
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedTape(f"Trace {tape.trace_id} holds a web request that cannot be read.") from error
    return client


def _exception(stored: bytes) -> Exception:
    error = codec.loads(stored)
    if not isinstance(error, Exception):
        raise DamagedTape("The error of a web request's connection is not an exception.")
    return error
