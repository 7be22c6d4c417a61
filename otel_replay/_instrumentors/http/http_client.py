"""`http.client` when it is used directly, as by httplib2 and xmlrpc."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NoReturn

from otel_replay._boundary import Patcher, begin, current, replaying, untracked
from otel_replay._data.http import header
from otel_replay._instrumentors.http import exchange, responses

_PENDING = "_otel_replay_request"
_CHUNK = re.compile(rb"[0-9a-fA-F]+\r\n(.*)\r\n", re.DOTALL)


def install(module: Any, patch: Patcher) -> None:
    patch.wrap(module.HTTPConnection, "endheaders", _endheaders)
    patch.wrap(module.HTTPConnection, "send", _send)
    patch.wrap(module.HTTPConnection, "getresponse", _getresponse)
    patch.wrap(module.HTTPConnection, "connect", _connect)
    patch.wrap(module.HTTPSConnection, "connect", _connect)


class _Request:
    """What a connection sends, from the end of its headers until `getresponse` makes it a step."""

    def __init__(self, conn: Any, message_body: Any = None, **_: Any) -> None:
        line, *lines = conn._buffer
        self.method, target = line.decode("latin-1").split()[:2]
        host, port = (conn._tunnel_host, conn._tunnel_port) if conn._tunnel_host else (conn.host, conn.port)
        headers = exchange.text(line.partition(b": ")[::2] for line in lines)
        self.chunked = header(headers, "transfer-encoding") == "chunked"
        body = message_body if isinstance(message_body, bytes) and not self.chunked else None
        self.call = exchange.describe(*exchange.locate(self.method, host, port, target), headers, body)
        self.upload = exchange.Upload(self.call) if body is None else None
        self.held: list[Any] = []  # on replay, in case the step runs live
        self.started = False

    def add(self, data: bytes) -> None:
        if self.started and self.upload:  # what is sent first is the head
            chunk = self.chunked and _CHUNK.fullmatch(data)
            self.upload.add(chunk[1] if chunk else data)
        self.started = True

    def finish(self, fetch: Any, whole: bool) -> Any:
        if self.upload:
            self.upload.settle(whole)
        step = begin(self.call)
        response = step.pull(fetch, responses.head(self.method))
        responses.attach(step, response)
        return response


def _direct(conn: Any) -> bool:
    return current() is not None and not hasattr(conn, "_response_options")  # which is urllib3's


def _connect(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> None:
    if not (_direct(conn) and replaying()):  # a step that runs live connects as it sends
        wrapped(*args, **kwargs)


def _endheaders(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> None:
    vars(conn).pop(_PENDING, None)
    if conn._buffer and _direct(conn):
        vars(conn)[_PENDING] = _Request(conn, *args, **kwargs)
    wrapped(*args, **kwargs)


def _send(wrapped: Any, conn: Any, args: Any, kwargs: Any) -> Any:
    request = vars(conn).get(_PENDING)
    if request is None or current() is None or not args or isinstance(args[0], str):
        return wrapped(*args, **kwargs)
    content = responses.content(args[0])
    for data in [content] if isinstance(content, bytes) else content:
        request.add(data)
        if replaying():
            request.held.append(partial(wrapped, data))
            continue
        try:
            with untracked():
                wrapped(data)
        except OSError as error:
            vars(conn).pop(_PENDING, None)
            request.finish(partial(_raise, error), whole=False)
    return None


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
