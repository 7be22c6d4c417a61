"""Records `http.client` where it is used directly, as by httplib2 and xmlrpc.

A request is sent in pieces, so it is gathered from `endheaders` on, and `getresponse` makes it a step.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from otel_replay._boundary import Call, Patcher, begin, current, replaying, require, untracked
from otel_replay._data.http import header, text_headers
from otel_replay._instrumentors.http import keys, redacted_reads, responses, uploads

_PENDING = "_otel_replay_request"  # the attribute in which a connection keeps its `_Request`
_CHUNK = re.compile(rb"[0-9a-fA-F]+\r\n(.*)\r\n", re.DOTALL)


def install(module: Any, patch: Patcher) -> None:
    require(module.HTTPConnection, "_buffer", "_tunnel_host", "_tunnel_port")
    responses.require_names()
    patch.wrap(module.HTTPConnection, "endheaders", _endheaders)
    patch.wrap(module.HTTPConnection, "send", _send)
    patch.wrap(module.HTTPConnection, "getresponse", _getresponse)
    patch.wrap(module.HTTPConnection, "close", _close)
    patch.wrap(module.HTTPConnection, "connect", _connect)
    if hasattr(module, "HTTPSConnection"):  # absent from a Python that was built without ssl
        patch.wrap(module.HTTPSConnection, "connect", _connect)
    redacted_reads.watch(patch, module.HTTPMessage, "get", "get_all", "items", "values", "as_string")
    patch.later("http.cookiejar", lambda jar, _: redacted_reads.watch(patch, jar.Cookie, "value"))


class _SentBody(uploads.Upload):
    """A body as `send` gets it: in any number of calls, and with the framing of its chunks."""

    def __init__(self, call: Call, chunked: bool) -> None:
        super().__init__(call)
        self._chunked = chunked

    def add(self, chunk: Any) -> None:
        data = uploads.as_bytes(chunk) or b""
        framed = self._chunked and _CHUNK.fullmatch(data)
        super().add(framed[1] if framed else data)

    def source_ended(self) -> None:
        """Do nothing, since the next `send` may bring more."""


class _Request:
    """What a connection sends, from the end of its headers until `getresponse` makes it a step."""

    def __init__(self, conn: Any, message_body: Any) -> None:
        line, *lines = conn._buffer
        self.method, _, rest = line.decode("latin-1").partition(" ")
        host, port = (conn._tunnel_host, conn._tunnel_port) if conn._tunnel_host else (conn.host, conn.port)
        destination = keys.locate(self.method, host, port, rest.partition(" ")[0])
        headers = text_headers(line.partition(b": ")[::2] for line in lines)
        chunked = header(headers, "transfer-encoding") == "chunked"
        body = message_body if isinstance(message_body, bytes) and not chunked else None
        self.call = keys.describe_request(*destination, headers, body)
        self.upload = _SentBody(self.call, chunked) if body is None else None
        self.held: list[Callable[[], object]] = []  # a replay's sends, to be made if the step runs live
        self.head_sent = False

    def finish(self, fetch: Callable[[], Any], whole: bool) -> Any:
        """Make the step, whose response `fetch` gets. `whole` says that all of the body was sent."""
        if self.upload:
            self.upload.settle(whole)
        step = begin(self.call)
        response = step.pull(fetch, responses.head_form(self.method))
        responses.attach(step, response)
        return response


def _is_direct(conn: Any) -> bool:
    """Whether a run uses this connection itself, and not through urllib3, which has its own instrumentor."""
    return current() is not None and not hasattr(conn, "_response_options")


def _connect(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> None:
    if not _is_direct(conn):
        wrapped(*args, **kwargs)
    elif not replaying():  # a step that runs live connects as it sends
        with untracked():
            wrapped(*args, **kwargs)


def _close(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> Any:
    vars(conn).pop(_PENDING, None)
    return wrapped(*args, **kwargs)


def _endheaders(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> Any:
    vars(conn).pop(_PENDING, None)
    if _is_direct(conn) and conn._buffer:
        vars(conn)[_PENDING] = _Request(conn, args[0] if args else kwargs.get("message_body"))
    return wrapped(*args, **kwargs)


def _send(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> Any:
    """Take note of what is sent. A replay holds it back, and a failure to send ends the step here."""
    request = vars(conn).get(_PENDING)
    if request is None or current() is None or len(args) + len(kwargs) != 1:
        return wrapped(*args, **kwargs)
    data = args[0] if args else kwargs.get("data")
    content = uploads.as_bytes(data)
    if content is None and not uploads.is_streamed(data):  # http.client refuses it in its own words
        return wrapped(*args, **kwargs)
    upload, request.head_sent = request.upload if request.head_sent else None, True
    if replaying():
        for piece in uploads.chunks_of(data) if content is None else [content]:
            request.held.append(partial(wrapped, bytes(memoryview(piece))))
            if upload:
                upload.add(piece)
        return None
    if upload and content is None:
        data = uploads.watched(data, upload)
    elif upload:
        upload.add(content)
    try:
        with untracked():
            return wrapped(data)
    except OSError as error:
        if not (upload and upload.source_failed):
            vars(conn).pop(_PENDING, None)
            request.finish(partial(_raise, error), whole=False)
        raise


def _raise(error: OSError) -> NoReturn:
    raise error


def _getresponse(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> Any:
    request = vars(conn).pop(_PENDING, None)
    if request is None:
        return wrapped(*args, **kwargs)

    def fetch() -> Any:
        for send in request.held:
            send()
        return wrapped(*args, **kwargs)

    try:
        return request.finish(fetch, whole=True)
    finally:
        if request.held and conn.sock is None:
            conn.close()  # makes it ready for the next request
