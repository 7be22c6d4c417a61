"""One incoming web request and its response, and the four notes that a tape keeps of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import orjson

from otel_replay._data import http
from otel_replay._redaction import Redactor
from otel_replay.errors import LimitExceeded

if TYPE_CHECKING:
    from otel_replay._runs.span_runs import SpanRun

LONGEST_REQUEST = 16 << 20
LONGEST_RESPONSE = 1 << 20

Headers = list[tuple[str, str]]


class Body:
    """The chunks that have gone by, up to a limit."""

    __slots__ = ("chunks", "room", "whole")

    def __init__(self, room: int) -> None:
        self.chunks: list[bytes] = []
        self.room = room
        self.whole = True

    def add(self, chunk: bytes) -> None:
        if chunk and self.whole:
            self.room -= len(chunk)
            if self.room < 0 or isinstance(chunk, str):
                self.chunks, self.whole = [], False
            else:
                self.chunks.append(bytes(chunk))

    def redacted(self, headers: Headers, redactor: Redactor) -> bytes:
        """Without its Content-Encoding, which would hide secrets from the redactor."""
        encoding = http.Head(0, headers).get("content-encoding")
        with contextlib.suppress(ValueError, LimitExceeded):
            return b"".join(redactor.chunks(http.decoded(encoding, self.chunks))) if self.chunks else b""
        self.whole = False
        return b""


class Exchange:
    """It only holds on to things until the run turns out to need them, which few do."""

    status = 0
    headers: Iterable[tuple[Any, Any]] = ()
    span_run: SpanRun | None = None
    over = False
    resent = False  # by a replay, which ends the run itself
    _noted = -1

    def __init__(self, given: dict[str, Any]) -> None:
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
        span_run, self.span_run, self.over = self.span_run, None, True
        if span_run and not self.resent:
            # What the framework handled itself is not the outcome, since an untraced replay can't see it.
            span_run.failed |= self.status >= 500 or span_run.error is not None
            span_run.close(error)

    def _notes(self, redactor: Redactor, closing: bool) -> dict[str, bytes]:
        """The request goes first, so that its secrets are known before a prompt repeats them."""
        notes = {}
        if self._noted < 0 or (closing and self._noted != self.received.room):
            self._noted = self.received.room
            head = _asgi(self._first) if "type" in self._first else _wsgi(self._first)
            headers = head["headers"]
            head["headers"] = redactor.headers(_without_framing(headers))
            head["target"] = redactor.url(head["target"])
            notes["request_body"] = self.received.redacted(headers, redactor)
            notes["request"] = orjson.dumps(head | {"whole": self.received.whole})
        if closing:
            notes["response_body"] = self.response_body(redactor)
            headers = redactor.headers(_without_framing(_text(self.headers)))
            notes["response"] = orjson.dumps(
                {"status": self.status, "headers": headers, "whole": self.sent.whole}
            )
        return notes

    def response_body(self, redactor: Redactor) -> bytes:
        return self.sent.redacted(_text(self.headers), redactor)


def _text(headers: Iterable[tuple[Any, Any]]) -> Headers:
    def text(word: Any) -> str:
        return word if isinstance(word, str) else bytes(word).decode("latin-1")

    return [(text(name), text(value)) for name, value in headers]


def _without_framing(headers: Headers) -> Headers:
    framing = ("content-length", "content-encoding", "transfer-encoding")
    return [(name, value) for name, value in headers if name.lower() not in framing]


def _target(path: bytes, query: str) -> str:
    return quote(path, safe="/:@!$&'()*+,;=") + (f"?{query}" if query else "")


def _asgi(scope: dict[str, Any]) -> dict[str, Any]:
    return {
        "protocol": "asgi",
        "method": scope["method"],
        "scheme": scope.get("scheme", "http"),
        "root": scope.get("root_path", ""),
        "target": _target(scope["path"].encode(), scope.get("query_string", b"").decode("latin-1")),
        "headers": _text(scope.get("headers", ())),
        "client": list(scope.get("client") or ()),
        "server": list(scope.get("server") or ()),
    }


def _wsgi(environ: dict[str, Any]) -> dict[str, Any]:
    headers = [
        (name.removeprefix("HTTP_").replace("_", "-").lower(), str(value))
        for name, value in environ.items()
        if name.startswith("HTTP_") or (name == "CONTENT_TYPE" and value)
    ]
    return {
        "protocol": "wsgi",
        "method": environ["REQUEST_METHOD"],
        "scheme": environ.get("wsgi.url_scheme", "http"),
        "root": environ.get("SCRIPT_NAME", ""),
        "target": _target(environ.get("PATH_INFO", "").encode("latin-1"), environ.get("QUERY_STRING", "")),
        "headers": headers,
        "client": [environ.get("REMOTE_ADDR", ""), environ.get("REMOTE_PORT", "")],
        "server": [environ.get("SERVER_NAME", ""), environ.get("SERVER_PORT", "")],
    }
