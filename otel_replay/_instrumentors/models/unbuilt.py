"""Requests that a Stainless client builds only if someone looks at them, for the replay's shortcut.

A stream or a raw response goes through the client's own sending, which reads little of its request.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any


class Content(bytes):
    """A body whose recorded answer is a success, and what to send it in."""

    http: Any  # the client's httpx
    url: Any
    sent: list[tuple[Any, Callable[[], Any]]]


@contextmanager
def sparing(http: Any, url: Any, body: bytes) -> Iterator[Content]:
    """Within the block a request for this body is a sketch. After it, looking at it builds the real one."""
    content = Content(body)
    content.http, content.url, content.sent = http, url, []
    try:
        yield content
    finally:
        while content.sent:
            request, build = content.sent.pop()
            vars(request)["_build"] = build
            request.__class__ = _unbuilt(http.Request)


def build_request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `_build_request`."""
    options = args[0]
    content = options.content
    if type(content) is not Content:
        return wrapped(*args, **kwargs)
    options.content = body = bytes(content)
    given = options.headers.items() if options.headers else ()
    headers = {name: value for name, value in given if type(value) is str}
    request = content.http.Request("POST", content.url, headers=headers, stream=content.http.ByteStream(body))
    request._content = body
    content.sent.append((request, partial(wrapped, *args, **kwargs)))
    return request


@cache
def _unbuilt(cls: Any) -> type:
    def look(request: Any, name: str) -> Any:
        fields = object.__getattribute__(request, "__dict__")
        real = fields["_build"]()
        for header, value in fields["headers"].items():
            if real.headers.get(header) != value:  # an auth flow set it on the way
                real.headers[header] = value
        fields.update(vars(real))
        request.__class__ = cls
        fields.pop("_build", None)
        return getattr(request, name)

    return type(cls.__name__, (cls,), {"__getattribute__": look})
