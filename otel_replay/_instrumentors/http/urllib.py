"""`urllib.request`. The seam lies below its handlers, so each hop of a redirect is a step."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from otel_replay._boundary import Patcher, current
from otel_replay._instrumentors.http import exchange, responses


def install(module: Any, patch: Patcher) -> None:
    patch.wrap(module.AbstractHTTPHandler, "do_open", _do_open)


def _do_open(wrapped: Any, handler: Any, args: Any, kwargs: Any) -> Any:
    if current() is None:
        return wrapped(*args, **kwargs)
    request = args[1]
    method, data = request.get_method(), request.data
    try:
        url = urlsplit(request.full_url)
        where = exchange.locate(method, url.hostname or "", url.port, request.selector or "/")
        content = responses.content(data)
    except (TypeError, ValueError):  # urllib refuses it in its own words
        return wrapped(*args, **kwargs)

    def transmit(body: Any) -> Any:
        request._data = data if isinstance(body, bytes) else body  # the property would drop Content-Length
        try:
            return wrapped(*args, **kwargs)
        finally:
            request._data = data

    headers = exchange.text(request.header_items())
    step, response = exchange.send(where, headers, content, transmit, responses.head(method))
    response.url, response.msg = request.get_full_url(), response.reason
    responses.attach(step, response)
    return response
