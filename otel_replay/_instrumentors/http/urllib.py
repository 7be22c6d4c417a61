"""Records `urllib.request` below its handlers, so that each hop of a redirect is a step."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from otel_replay._boundary import Patcher, current, require, require_parameters
from otel_replay._data.http import text_headers
from otel_replay._instrumentors.http import exchange, keys, responses, uploads


def install(module: Any, patch: Patcher) -> None:
    require_parameters(module.AbstractHTTPHandler.do_open, "http_class", "req")
    require(module.Request, "_data")
    responses.require_names()
    patch.wrap(module.AbstractHTTPHandler, "do_open", _do_open)


def _do_open(wrapped: Any, handler: Any, args: Any, kwargs: Any) -> Any:
    if current() is None:
        return wrapped(*args, **kwargs)
    request = args[1] if len(args) > 1 else kwargs["req"]
    method, data = request.get_method(), request.data
    content = b"" if data is None else uploads.as_bytes(data)
    try:
        url = urlsplit(request.full_url)
        destination = keys.locate(method, url.hostname or "", url.port, request.selector or "/")
        if isinstance(data, str):
            content = data.encode("latin-1")
    except ValueError:  # urllib refuses it in its own words
        return wrapped(*args, **kwargs)
    if content is None and not uploads.is_streamed(data):  # and this too
        return wrapped(*args, **kwargs)

    def transmit(body: Any = data) -> Any:
        request._data = body  # the property would drop Content-Length
        try:
            return wrapped(*args, **kwargs)
        finally:
            request._data = data

    headers, head = text_headers(request.header_items()), responses.head_form(method)
    if content is None:
        step, response = exchange.send_streamed(destination, headers, data, transmit, head)
    else:
        step, response = exchange.send_whole(destination, headers, content, transmit, head)
    if not step.live:
        response.url, response.msg = request.get_full_url(), response.reason
    responses.attach(step, response)
    return response
