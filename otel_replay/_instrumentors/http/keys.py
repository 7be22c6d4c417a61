"""Describes an HTTP request as a `Call`: its kind, its name, and the key by which a replay finds it."""

from __future__ import annotations

import hashlib
import re
import string
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from otel_replay._boundary import Call
from otel_replay._data import contexts, http
from otel_replay._instrumentors.http import headers as request_headers
from otel_replay._instrumentors.http import housekeeping, model_calls
from otel_replay.errors import LimitExceeded

Headers = Sequence[tuple[str, str]]

LARGEST_UPLOAD = 8 << 20  # a larger one is keyed by its start and its digest
START_SIZE = 64 << 10
FIXED_BOUNDARY = b"--boundary"  # stands in a key for a multipart boundary, which is random

_BRACE = ord("{")
_WORD = (string.ascii_letters + string.digits + "-_./+=").encode()
_BOUNDARY = re.compile(r'multipart/.*?boundary="?([^";]+)', re.IGNORECASE)
_PROJECT = re.compile(r"/projects/[^/]+(?=/locations/)")
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")


class Destination(NamedTuple):
    """Where a request goes. `path` includes the query."""

    method: str
    host: str
    port: int | None
    path: str


def locate(method: str, host: str, port: int | None, target: str) -> Destination:
    """Find where a request line goes: to the connection's host, or through it if that is a proxy."""
    if not target.startswith("/"):
        with suppress(ValueError):  # a client may send a target that is no URL
            if (url := urlsplit(target)).hostname:
                path = f"{url.path or '/'}?{url.query}".removesuffix("?")
                return Destination(method, url.hostname, url.port, path)
    return Destination(method, host, port, target)


def describe_request(
    method: str, host: str, port: int | None, path: str, headers: Headers, body: bytes | None
) -> Call:
    """Describe a request as a model call, as housekeeping or as a plain HTTP step.

    `path` includes the query. `body` is None if it is streamed, and an `Upload` then fills it in.
    """
    place, route, suspected = _recognise(method, host, port, path)
    if body and body[0] != _BRACE:
        body = normalised(body, headers)
    call = Call("http", "", "", body or b"")
    call.http, call.headers, call.dropped = True, headers, housekeeping.ACCEPTED
    telling = request_headers.telling(headers)
    if route and (model := route.request(body)):
        call.name, call.attributes = model
        # Google's project comes with the credentials, which a replay may lack, so it may move.
        call.target = f"{method} {_PROJECT.sub('/projects/-', path) if '/projects/' in path else path}"
        call.kind, call.facts = "model", model_calls.response
        call.context = _context(host, port, path, telling, True)
        return call
    call.context = _context(host, port, "", telling, False)
    call.name = f"{method} {place or 'localhost'}{path.partition('?')[0]}"
    call.target = f"{method} {place}{path}"
    call.read_only = method in ("GET", "HEAD")
    if dummy := housekeeping.dummy(suspected, headers, call.body):
        # A step that runs live needs real credentials, but telemetry is dropped even then.
        call.dummy, call.read_only = dummy, dummy not in housekeeping.DROPPED
    call.attributes = {"http.request.method": method, "server.address": host}
    if len(call.body) > LARGEST_UPLOAD:
        call.body = abridged(call.body, hashlib.sha256(call.body).hexdigest())
    return call


@lru_cache(maxsize=256)
def _recognise(
    method: str, host: str, port: int | None, path: str
) -> tuple[str, model_calls.Route | None, housekeeping.Housekeeping | None]:
    """Return the host as the key has it, and the model route and housekeeping that the path suggests."""
    place = host if port in (None, 80, 443) else f"{host}:{port}"
    if _LOOPBACK.fullmatch(host):  # a test's server has another port on each run
        place = ""
    path = path.partition("?")[0]
    route = model_calls.route(host, path) if method == "POST" else None
    return place, route, housekeeping.recognise(f"{method} {host}{path}")


@lru_cache(maxsize=256)
def _context(host: str, port: int | None, path: str, telling: Headers, is_model: bool) -> bytes:
    """Return what the key leaves out: the headers that count, and the parts of the address that may move."""
    fields = request_headers.fields(telling, host, is_model)
    if is_model or _LOOPBACK.fullmatch(host):
        fields["~server"] = host if port in (None, 80, 443) else f"{host}:{port}"
    if not is_model and host.endswith(".localhost"):
        fields["host"] = host
    if project := _PROJECT.search(path):
        fields["~project"] = project[0].rpartition("/")[2]
    return contexts.dumps(fields)


def boundary_of(headers: Headers) -> bytes:
    """Return the line that separates the parts of a multipart body, or b"" for any other body."""
    match = _BOUNDARY.match(http.header(headers, "content-type"))
    return f"--{match[1]}".encode("latin-1", "replace") if match else b""


def normalised(body: bytes, headers: Headers) -> bytes:
    """Return a body without what differs from one sending to the next: gzip's date, a multipart boundary."""
    if encoding := http.header(headers, "content-encoding"):
        with suppress(ValueError, LimitExceeded):  # then it is keyed as it was sent
            body = b"".join(http.decoded(encoding, [body]))
    return body.replace(boundary, FIXED_BOUNDARY) if (boundary := boundary_of(headers)) else body


def start_of(body: bytes) -> bytes:
    """Return the start of a body, cut between words.

    Half a secret would escape redaction, and half a boundary would never match.
    """
    return body[:START_SIZE].rstrip(_WORD)


def abridged(start: bytes, digest: str) -> bytes:
    """Return the key of a body that is too large to keep, from its start and its SHA-256 in hex."""
    return b"%b\n[the whole has SHA-256 %b]" % (start_of(start), digest.encode())
