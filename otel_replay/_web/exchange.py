"""One incoming web request and its response, and the notes that a tape keeps of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Any
from urllib.parse import quote

import orjson

from otel_replay._boundary import Scope, fault
from otel_replay._boundary.scope import UNPLACED
from otel_replay._data import http
from otel_replay._redaction import Redactor
from otel_replay._runs import startup
from otel_replay._runs.request_run import RequestRecording
from otel_replay._web import naming
from otel_replay._web.client import GONE, Client
from otel_replay._web.client import NOTE as CLIENT_NOTE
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
    notes when the run writes an event. It starts a recording, unless it is given the scope of a replay.
    `outside` is the scope of the server's own work. A tape before format 3 counts that as the run's.
    """

    status = 0
    headers: Iterable[tuple[Any, Any]] = ()
    recording: RequestRecording | None = None
    outside: Scope | None = UNPLACED
    over = False
    is_test = False  # Flask's test client sent it, which closes a response only if it is told to
    _answered = False
    _noted: int | None = None  # the request body's `room` when the request was last noted

    def __init__(self, given: dict[str, Any], replayed: Scope | None = None) -> None:
        self.given = given  # ASGI's scope or WSGI's environ
        self._first = given.copy()  # routers and middleware change it
        self.received, self.sent = Body(LONGEST_REQUEST), Body(LONGEST_RESPONSE)
        self.client = Client()
        if replayed is None:
            self.recording = RequestRecording(self)
            self.recording.emitter.notes = self._notes
            startup.attach(self.recording)
            self.scope = self.recording.root
        else:
            self.scope = replayed
            self.outside = Scope(replayed.session, "waiting")

    def name(self, route: str | None) -> str:
        """Return the method and the route, as in "POST /chat/{id}"."""
        first = self._first
        if "type" in first:
            return naming.name(first["method"], first["path"], self.given, route)
        path = first.get("SCRIPT_NAME", "") + first.get("PATH_INFO", "")
        return naming.name(first["REQUEST_METHOD"], path, self.given, route)

    def trace_headers(self) -> dict[str, str]:
        """Return the `traceparent` and `tracestate` headers, as far as the request has them."""
        found = {name: self._header(name) for name in ("traceparent", "tracestate")}
        return {name: value for name, value in found.items() if value}

    def note_received(self, number: int, message: Any) -> None:
        """Keep the ASGI message that a call of `receive` got."""
        if message["type"] == "http.disconnect":
            self.client.note_message(number, GONE, False)
            if self.client.left_after is None and not self._answered:
                self.client.left_after = self.client.sends
        else:
            self.received.add(body := message.get("body", b""))
            self.client.note_message(number, len(body), bool(message.get("more_body")))

    def note_sent(self, message: Any) -> None:
        """Keep an ASGI message of the response."""
        if message["type"] == "http.response.body":
            self.sent.add(message.get("body", b""))
            self._answered = not message.get("more_body")
        elif message["type"] == "http.response.start":
            self.status = message["status"]
            if isinstance(headers := message.get("headers"), list | tuple):  # an iterator is the server's
                self.headers = headers
        elif message["type"] in ("http.response.pathsend", "http.response.zerocopysend"):
            self.sent.whole, self._answered = False, True

    def finish(self, error: BaseException | None) -> None:
        """End the request's run, now that the application has answered or has raised `error`."""
        over, self.over = self.over, True
        if self.recording and not over:
            # What the framework handled itself is not the outcome, since a replay may not see it.
            self.recording.finish(error, self.status >= 500)

    def is_sent_in_full(self) -> bool:
        """Tell whether the response's body has the length that its headers announce."""
        lengths = [value for name, value in _text(self.headers) if name.lower() == "content-length"]
        return lengths == [str(LONGEST_RESPONSE - self.sent.room)]

    def lose(self, error: Exception) -> None:
        """Handle a fault in keeping the request or response. Neither body can then be relied on."""
        self.received.whole = self.sent.whole = False
        self._noted = None
        fault(error, "a web request", self.scope.session)

    def _header(self, name: str) -> str:
        """Return one of the request's headers, or ""."""
        if "type" not in self._first:
            key = name.upper().replace("-", "_")
            return str(self._first.get(f"HTTP_{key}") or self._first.get(key) or "")
        wanted = name.encode()
        values = [value for each, value in self._first.get("headers", ()) if each == wanted]
        return b",".join(values).decode("latin-1")

    def _notes(self, redactor: Redactor, closing: bool) -> dict[str, bytes]:
        """Return the notes that are due. The request goes first, since a prompt may repeat its secrets."""
        notes = {}
        if self._noted is None or (closing and self._noted != self.received.room):
            self._noted = self.received.room
            head = _asgi(self._first) if "type" in self._first else _wsgi(self._first)
            headers = head["headers"]
            with redactor.incoming():
                head["basic"] = redactor.basic(headers)
                head["headers"] = redactor.headers(_without_framing(headers))
                head["target"] = redactor.url(head["target"])
                notes[Note.REQUEST_BODY.value] = self.received.redacted(headers, redactor)
            notes[Note.REQUEST.value] = orjson.dumps(head | {"whole": self.received.whole})
        return notes | self.closing_notes(redactor) if closing else notes

    def closing_notes(self, redactor: Redactor) -> dict[str, bytes]:
        """Return the notes on the response, and on what the client did."""
        client, first, length = self.client, self._first, self._header("content-length")
        if length.isascii() and length.isdigit() and len(length) < 20:
            client.unread = max(int(length) - (LONGEST_REQUEST - self.received.room), 0)
        client.spec = first.get("asgi", {}).get("spec_version", "2.0")
        client.http_version = first.get("http_version", "1.1")
        client.terminated = "wsgi.input_terminated" in first
        body, headers = self.response_body(redactor), self.response_headers(redactor)
        head = orjson.dumps({"status": self.status, "headers": headers, "whole": self.sent.whole})
        return {Note.RESPONSE_BODY.value: body, Note.RESPONSE.value: head, CLIENT_NOTE: client.stored()}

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
