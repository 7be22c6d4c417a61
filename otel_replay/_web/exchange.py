"""One incoming web request and its response, and the four notes that a tape keeps of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Any
from urllib.parse import quote

import orjson

from otel_replay._boundary import fault
from otel_replay._data import http
from otel_replay._redaction import Redactor
from otel_replay._runs.span_runs import SpanRun
from otel_replay.errors import LimitExceeded
from otel_replay.tape import Note

LONGEST_REQUEST = 16 << 20
LONGEST_RESPONSE = 1 << 20

Headers = list[tuple[str, str]]


class Protocol(StrEnum):
    """How a server calls an application."""

    ASGI = "asgi"
    WSGI = "wsgi"


class Body:
    """The chunks that have gone by, up to a limit."""

    __slots__ = ("chunks", "room", "whole")

    def __init__(self, room: int) -> None:
        self.chunks: list[bytes] = []
        self.room = room
        self.whole = True

    def add(self, chunk: bytes) -> None:
        """Keep a copy of a chunk. Past the limit, all of the body is dropped."""
        if chunk and self.whole:
            self.room -= len(chunk)
            if self.room < 0 or isinstance(chunk, str):
                self.chunks, self.whole = [], False
            else:
                self.chunks.append(bytes(chunk))

    def redacted(self, headers: Headers, redactor: Redactor) -> bytes:
        """Return the body redacted, and without its Content-Encoding, which would hide secrets."""
        encoding = http.Head(0, headers).get("content-encoding")
        with contextlib.suppress(ValueError, LimitExceeded):
            return b"".join(redactor.chunks(http.decoded(encoding, self.chunks))) if self.chunks else b""
        self.whole = False
        return b""


class Exchange:
    """A request and its response, while an application serves it.

    Most requests call no model and leave no tape. So this only holds on to what goes by, and turns it into
    notes when the run writes an event. A `resent` exchange is a replay's, which ends the run itself.
    """

    status = 0
    headers: Iterable[tuple[Any, Any]] = ()
    span_run: SpanRun | None = None
    over = False
    _noted: int | None = None  # the request body's `room` when the request was last noted

    def __init__(self, given: dict[str, Any], resent: bool = False) -> None:
        self.resent = resent
        self.given = given  # ASGI's scope or WSGI's environ
        self._first = given.copy()  # routers and middleware change it
        self.received, self.sent = Body(LONGEST_REQUEST), Body(LONGEST_RESPONSE)

    def take(self, span_run: SpanRun) -> bool:
        """Hold a server span's run open until the response is over, if it is this request's first."""
        if self.span_run or self.over:
            return False
        self.span_run = span_run
        if span_run.run and (recording := span_run.run.recording):
            recording.emitter.notes = self._notes
        return True

    def finish(self, error: BaseException | None) -> None:
        """End the request's run, now that the application has answered or has raised `error`."""
        span_run, self.span_run, self.over = self.span_run, None, True
        if span_run and not self.resent:
            # What the framework handled itself is not the outcome, since an untraced replay can't see it.
            span_run.failed |= self.status >= 500 or span_run.error is not None
            span_run.close(error)

    def lose(self, error: Exception) -> None:
        """Handle a fault in keeping the request or response. Neither body can then be relied on."""
        self.received.whole = self.sent.whole = False
        self._noted = None
        run = self.span_run.run if self.span_run else None
        fault(error, "a web request", run.scope.session if run else None)

    def _notes(self, redactor: Redactor, closing: bool) -> dict[str, bytes]:
        """Return the notes that are due. The request goes first, since a prompt may repeat its secrets."""
        notes = {}
        if self._noted is None or (closing and self._noted != self.received.room):
            self._noted = self.received.room
            head = _asgi(self._first) if "type" in self._first else _wsgi(self._first)
            headers = head["headers"]
            head["headers"] = redactor.headers(_without_framing(headers))
            head["target"] = redactor.url(head["target"])
            notes[Note.REQUEST_BODY.value] = self.received.redacted(headers, redactor)
            notes[Note.REQUEST.value] = orjson.dumps(head | {"whole": self.received.whole})
        if closing:
            notes[Note.RESPONSE_BODY.value] = self.response_body(redactor)
            headers = self.response_headers(redactor)
            notes[Note.RESPONSE.value] = orjson.dumps(
                {"status": self.status, "headers": headers, "whole": self.sent.whole}
            )
        return notes

    def response_headers(self, redactor: Redactor) -> Headers:
        """Return the response's headers as a tape keeps them."""
        return redactor.headers(_without_framing(_text(self.headers)))

    def response_body(self, redactor: Redactor) -> bytes:
        """Return the response's body as a tape keeps it."""
        return self.sent.redacted(_text(self.headers), redactor)


def _text(headers: Iterable[tuple[Any, Any]]) -> Headers:
    def text(word: Any) -> str:
        return word if isinstance(word, str) else bytes(word).decode("latin-1")

    return [(text(name), text(value)) for name, value in headers]


def _without_framing(headers: Headers) -> Headers:
    """Drop the headers that describe the bytes as they were sent, which the tape does not keep."""
    framing = ("content-length", "content-encoding", "transfer-encoding")
    return [(name, value) for name, value in headers if name.lower() not in framing]


def _target(path: bytes, query: str) -> str:
    return quote(path, safe="/:@!$&'()*+,;=") + (f"?{query}" if query else "")


def _asgi(scope: dict[str, Any]) -> dict[str, Any]:
    """Return the head of the request that an ASGI scope describes."""
    return {
        "protocol": Protocol.ASGI,
        "method": scope["method"],
        "scheme": scope.get("scheme", "http"),
        "root": scope.get("root_path", ""),
        "target": _target(scope["path"].encode(), scope.get("query_string", b"").decode("latin-1")),
        "headers": _text(scope.get("headers", ())),
        "client": list(scope.get("client") or ()),
        "server": list(scope.get("server") or ()),
    }


def _wsgi(environ: dict[str, Any]) -> dict[str, Any]:
    """Return the head of the request that a WSGI environment describes."""
    headers = [
        (name.removeprefix("HTTP_").replace("_", "-").lower(), str(value))
        for name, value in environ.items()
        if name.startswith("HTTP_") or (name == "CONTENT_TYPE" and value)
    ]
    return {
        "protocol": Protocol.WSGI,
        "method": environ["REQUEST_METHOD"],
        "scheme": environ.get("wsgi.url_scheme", "http"),
        "root": environ.get("SCRIPT_NAME", ""),
        "target": _target(environ.get("PATH_INFO", "").encode("latin-1"), environ.get("QUERY_STRING", "")),
        "headers": headers,
        "client": [environ.get("REMOTE_ADDR", ""), environ.get("REMOTE_PORT", "")],
        "server": [environ.get("SERVER_NAME", ""), environ.get("SERVER_PORT", "")],
    }
