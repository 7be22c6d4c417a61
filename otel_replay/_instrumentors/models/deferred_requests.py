"""Requests that a Stainless client builds only if someone looks at them, for the replay's shortcut.

A stream or a raw response goes through the client's own sending, which reads little of its request.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any


class Content(bytes):
    """A request's body whose recorded answer is a success, and what a minimal request for it needs."""

    http: Any  # the client's httpx
    url: Any
    headers: Sequence[tuple[str, str]]  # those that go into the call's context
    sent: list[tuple[Any, Callable[[], Any]]]  # each minimal request, and how to build the full one


@contextmanager
def deferring(http: Any, url: Any, headers: Sequence[tuple[str, str]], body: bytes) -> Iterator[Content]:
    """Yield `body` as content for which the client builds only a minimal request.

    After the block, the first look at such a request turns it into the one that the client would have built.
    """
    content = Content(body)
    content.http, content.url, content.headers, content.sent = http, url, headers, []
    try:
        yield content
    finally:
        while content.sent:
            request, build = content.sent.pop()
            vars(request)["_build"] = build
            request.__class__ = _deferred_class(http.Request)


def build_request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    """Wrap `_build_request`, to build a minimal request for a `Content`."""
    options = args[0]
    content = options.content
    if type(content) is not Content:
        return wrapped(*args, **kwargs)
    options.content = body = bytes(content)
    given = options.headers.items() if options.headers else ()
    headers = dict(content.headers) | {name.lower(): value for name, value in given if type(value) is str}
    request = content.http.Request("POST", content.url, headers=headers, stream=content.http.ByteStream(body))
    request._content = body
    content.sent.append((request, partial(wrapped, *args, **kwargs)))
    return request


@cache
def _deferred_class(cls: Any) -> type:
    """Return a subclass of httpx's `Request` whose instances complete themselves and become plain ones."""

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
