"""Kinds for pydantic's native types, and for the HTTP objects that clients' exceptions carry."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from otel_replay._codec.kinds import Kind, add
from otel_replay._codec.tags import expect


def pairs(named: Iterable[tuple[Any, Any]]) -> list[dict[Any, Any]]:
    """Return each name and value as a dict of its own: names may repeat, and redaction goes by them."""
    return [{name: value} for name, value in named]


def unpair(stored: list[dict[Any, Any]]) -> list[tuple[Any, Any]]:
    return [pair for one in stored for pair in one.items()]


def _validation_parts(error: Any) -> dict[str, Any]:
    return {
        "title": error.title,
        "errors": error.errors(include_url=False),
        "hide_input": "input_type=" not in str(error),
    }


def _make_validation_error(cls: Any, parts: dict[str, Any]) -> Any:
    """Build a pydantic error that lists the same problems, with the same messages."""

    def rebuilt(line: dict[str, Any]) -> dict[str, Any]:
        # A standard error gets its link back only from its type's name; any other keeps its message.
        for source in ("python", "json"):
            try:
                if cls.from_exception_data("", [line], source).errors()[0]["msg"] == line["msg"]:
                    sources.add(source)
                    return line
            except (KeyError, TypeError):
                break
        custom = sys.modules["pydantic_core"].PydanticCustomError(line["type"], line["msg"], line.get("ctx"))
        return {**line, "type": custom}

    sources = {"python"}
    lines = [rebuilt(line) for line in parts["errors"]]
    return cls.from_exception_data(parts["title"], lines, min(sources), parts["hide_input"])


def _request_parts(request: Any) -> dict[str, Any]:
    content = vars(request).get("_content")
    return {"method": request.method, "url": request.url, "headers": request.headers, "content": content}


def _make_request(cls: Any, parts: dict[str, Any]) -> Any:
    request = cls(parts["method"], parts["url"], content=expect(bytes, parts["content"] or b""))
    request.headers = parts["headers"]
    if parts["content"] is None:
        del request._content
    return request


_RESPONSE = ("headers", "_request", "history", "_elapsed", "_encoding", "is_closed", "is_stream_consumed")


def _response_parts(response: Any) -> dict[str, Any]:
    """Take an httpx response apart, without reading a body that has not been read."""
    state = vars(response)
    kept = ("http_version", "reason_phrase")
    return {
        "status": response.status_code,
        "content": state.get("_content"),
        "extensions": {name: value for name, value in response.extensions.items() if name in kept},
        **{name.lstrip("_"): state[name] for name in _RESPONSE if name in state},
    }


def _make_response(cls: Any, parts: dict[str, Any]) -> Any:
    """Build an httpx response from what `_response_parts` gave."""
    # The content is decoded already, so the headers, which may say gzip, go on afterwards.
    content = expect(bytes, parts["content"] or b"")
    response = cls(parts["status"], content=content, extensions=parts["extensions"])
    vars(response).update({name: parts[name.lstrip("_")] for name in _RESPONSE if name.lstrip("_") in parts})
    if parts["content"] is None:
        # The body was never read, and must not pass for an empty one.
        del response._content
        response.is_closed = True
    return response


def _httpx_kinds(module: str) -> list[Kind]:
    """Return the kinds for httpx, or for its fork of that name."""
    return [
        Kind(f"{module}.URL", f"{module}:URL", lambda cls, text: cls(text), str, text=True),
        Kind(
            f"{module}.Headers",
            f"{module}:Headers",
            lambda cls, stored: cls([(k.encode("latin-1"), v.encode("latin-1")) for k, v in unpair(stored)]),
            lambda headers: pairs((k.decode("latin-1"), v.decode("latin-1")) for k, v in headers.raw),
        ),
        Kind(f"{module}.Request", f"{module}:Request", _make_request, _request_parts),
        Kind(f"{module}.Response", f"{module}:Response", _make_response, _response_parts),
    ]


def _attributes(name: str, home: str, attributes: str) -> Kind:
    """A class of requests that is built empty and then given these attributes."""
    names = attributes.split()

    def make(cls: Any, parts: dict[str, Any]) -> Any:
        made = cls()
        vars(made).update({each: parts[each] for each in names})
        return made

    return Kind(name, home, make, lambda value: {each: vars(value)[each] for each in names})


def _make_jar(cls: Any, cookies: list[dict[str, Any]]) -> Any:
    jar = cls()
    for cookie in cookies:
        jar.set(cookie["name"], cookie["cookie"], domain=cookie["domain"], path=cookie["path"])
    return jar


def _diagnostics(result: Any) -> dict[int, bytes]:
    """A PGresult is kept only for what a psycopg error's `diag` reads, which takes this dict in its place."""
    found = {int(field): result.error_field(field) for field in sys.modules["psycopg.pq"].DiagnosticField}
    return expect(dict, {field: text for field, text in found.items() if text} or None)  # type: ignore[no-any-return]


add(
    Kind("psycopg.PGresult", "psycopg.pq:PGresult", lambda _, fields: expect(dict, fields), _diagnostics),
    # A failed connection's error holds one of these, and with it the password.
    Kind("psycopg.FinishedPGconn", "psycopg.errors:FinishedPGconn", lambda cls, _: cls()),
    Kind(
        "pydantic.ValidationError",
        "pydantic_core:ValidationError",
        _make_validation_error,
        _validation_parts,
    ),
    Kind(
        "pydantic.TzInfo",
        "pydantic_core:TzInfo",
        lambda cls, seconds: cls(seconds),
        lambda zone: zone.utcoffset(None).total_seconds(),
    ),
    Kind("pydantic.Url", "pydantic_core:Url", lambda cls, text: cls(text), str, text=True),
    Kind("pydantic.MultiHostUrl", "pydantic_core:MultiHostUrl", lambda cls, text: cls(text), str, text=True),
    *_httpx_kinds("httpx"),
    *_httpx_kinds("httpx2"),
    Kind(
        "requests.Headers",
        "requests.structures:CaseInsensitiveDict",
        lambda cls, headers: cls(expect(dict, headers)),
        dict,
    ),
    Kind(
        "requests.Cookies",
        "requests.cookies:RequestsCookieJar",
        _make_jar,
        lambda jar: [{"name": c.name, "cookie": c.value, "domain": c.domain, "path": c.path} for c in jar],
    ),
    _attributes("requests.Request", "requests:PreparedRequest", "method url headers body"),
    _attributes(
        "requests.Response",
        "requests:Response",
        "status_code reason url headers encoding _content _content_consumed cookies elapsed history request",
    ),
)
