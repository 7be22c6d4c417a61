"""HTTP to one back end. Credentials go to the source that the user named and nowhere else."""

from __future__ import annotations

import base64
import gzip
import http.client
import os
import re
import time
import urllib.error
import urllib.request
import zlib
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import orjson

from otel_replay._boundary import untracked
from otel_replay._data.text import line
from otel_replay._storage.sources.settings import HEADERS, SOURCE, TIMEOUT, seconds
from otel_replay._storage.sources.streams import MAX_DOCUMENT, MB
from otel_replay.errors import LimitExceeded, SourceError, UsageError

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*=\s*([ -~]*?)\s*", re.ASCII)


class Rejected(SourceError):
    """An answer with an error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Sends requests to one back end.

    `url` is safe to print. `options` holds the query of the source's URL, such as Phoenix's project.
    """

    def __init__(self, url: str, *, named: bool = True) -> None:
        """`named` is false for the address in a pasted link, which anyone may have written."""
        origin, parts = _origin(url), urlsplit(url)
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self.options = dict(parse_qsl(parts.query))
        self._timeout = seconds(TIMEOUT, 30) or None
        self._opener = urllib.request.build_opener(_SameOrigin())
        self._headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "otel-replay"}

        # Headers in the environment were put there for the source in the environment, if it has one.
        default = re.sub(r"^[\w-]+\+", "", os.environ.get(SOURCE, ""))
        if default.lower().startswith(("http://", "https://")):
            self._entitled = _origin(default) == origin
            if self._entitled and parts.username is None:
                parts = urlsplit(default)
        else:
            self._entitled = named
        if self._entitled:
            self._headers |= _headers(os.environ.get(HEADERS, ""))
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()

    def json(self, path: str, query: dict[str, Any] | None = None, body: Any = None) -> Any:
        """The parsed answer, or None for 404. With a `body` the request is a POST."""
        data = self.fetch(path, query, body)
        try:
            return None if data is None else orjson.loads(data)
        except orjson.JSONDecodeError:
            raise Rejected(
                f"{self.url}{path} did not answer with JSON. Check that this is the back end's query "
                "address, and that no login page stands before it.",
                200,
            ) from None

    def fetch(self, path: str, query: dict[str, Any] | None = None, body: Any = None) -> bytes | None:
        """Return the answer's body, or None for a 404. Raise `SourceError` for any other failure."""
        given = {key: value for key, value in (query or {}).items() if value is not None}
        request = urllib.request.Request(
            self.url + path + (f"?{urlencode(given)}" if given else ""),
            data=None if body is None else orjson.dumps(body),
            headers=self._headers | ({} if body is None else {"Content-Type": "application/json"}),
        )
        try:
            try:
                # Reading a source is no step of a run that is being recorded, and no guard stops it.
                with untracked(), self._opener.open(request, timeout=self._timeout) as response:
                    return self._read(response)
            except urllib.error.HTTPError as error:
                with error:
                    if error.code == 404:
                        return None
                    raise Rejected(self._explain(path, error), error.code) from None
        except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, TimeoutError):
                reason = f"no full answer in {self._timeout:g} s. To wait longer, set {TIMEOUT}"
            raise SourceError(f"Cannot read from {self.url}: {line(str(reason))}.") from None

    def _read(self, response: Any) -> bytes:
        """Read a whole answer, within the limits on its size and on the time that it takes."""
        # The socket's timeout starts again with every byte, so it can't end an answer that trickles.
        deadline = time.monotonic() + (self._timeout or float("inf"))
        data = bytearray()
        zipped = response.headers.get("Content-Encoding") == "gzip"
        stream = gzip.GzipFile(fileobj=response) if zipped else response
        while block := stream.read1(MB):
            data += block
            if len(data) > MAX_DOCUMENT:
                raise LimitExceeded(f"{self.url} answered with over {MAX_DOCUMENT // MB} MB.")
            if time.monotonic() > deadline:
                raise TimeoutError
        return bytes(data)

    def _explain(self, path: str, error: urllib.error.HTTPError) -> str:
        """Return what to tell the user about an error status, with nothing that may hold a credential."""
        start = f"{self.url}{path} answered {error.code}"
        if error.code in (401, 403):
            # The body is left out, since it may echo the credentials.
            if os.environ.get(HEADERS) and not self._entitled:
                return (
                    f"{start}. {HEADERS} was not sent there. If it should be, set {SOURCE} to this address."
                )
            return (
                f"{start}. Give its credentials or tenant in {HEADERS}, "
                "such as 'Authorization=Bearer TOKEN,X-Scope-OrgID=TENANT'."
            )
        if 300 <= error.code < 400:
            target = line(error.headers.get("Location", "").partition("?")[0])
            return (
                f"{start}, a redirect to {target}, which is not followed so that credentials stay with the "
                f"source you named. Name that address as the source or, if it is a login page, set {HEADERS}."
            )
        return f"{start}: {line(self._read(error).decode(errors='replace'))}"


class _SameOrigin(urllib.request.HTTPRedirectHandler):
    """Follows only redirects to the same origin, so that credentials go to no other."""

    def redirect_request(self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Any:
        if urlsplit(newurl)[:2] != urlsplit(req.full_url)[:2]:
            return None
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def _origin(url: str) -> tuple[str, str, int]:
    """Return a URL's scheme, host and port, or raise `UsageError`."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    # The URL is left out, since it may hold a password.
    raise UsageError("The source's URL is malformed. It should read like http://localhost:16686.")


def _headers(text: str) -> dict[str, str]:
    """The syntax of OTEL_EXPORTER_OTLP_HEADERS."""
    pairs = [_HEADER.fullmatch(unquote(pair)) for pair in text.split(",") if pair.strip()]
    if not all(pairs):
        raise UsageError(f"{HEADERS} is malformed. It should read like 'Name=value,Other-Name=value'.")
    return {pair[1]: pair[2] for pair in pairs if pair}
