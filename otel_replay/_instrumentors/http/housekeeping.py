"""Requests that are no part of a run: telemetry, token refreshes and look-ups of cloud credentials.

A warm server and a cold laptop differ in them, so they are not recorded, and a replay gets a dummy.
"""

from __future__ import annotations

import base64
import re
import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import orjson

from otel_replay._data import http
from otel_replay._instrumentors.common.credentials import DUMMY_KEY

_FAR = 4_102_444_800  # the year 2100


def _reply(content: Any, *headers: tuple[str, str]) -> tuple[bytes, ...]:
    """Return the parts of a 200 response that holds text or JSON."""
    text = isinstance(content, str)
    body = content.encode() if text else orjson.dumps(content)
    kind = ("content-type", "text/plain" if text else "application/json")
    head = http.Head(200, [kind, ("content-length", str(len(body))), *headers], "OK").dumps()
    return (head, body) if body else (head,)


ACCEPTED = _reply({})
_EMPTY = _reply("")
DROPPED = (ACCEPTED, _EMPTY)  # the answers to telemetry
_GOOGLE = ("metadata-flavor", "Google")
_JWT = ".".join(
    base64.urlsafe_b64encode(orjson.dumps(part)).decode().rstrip("=")
    for part in ({"alg": "none"}, {"exp": _FAR}, DUMMY_KEY)
)
_TOKEN = {"access_token": DUMMY_KEY, "token_type": "Bearer", "expires_in": 3600, "expires_on": _FAR}
_AWS = dict.fromkeys(("AccessKeyId", "SecretAccessKey", "Token"), DUMMY_KEY)
_GRANT = r'(^|[&"])grant_type(=|":\s*")(refresh_token|client_credentials|urn(:|%3A)ietf)'
_ACCOUNT = "GET .*/computeMetadata/v1/instance/service-accounts/[^/]+"
_ROLES = ".*/latest/meta-data/iam/security-credentials"


class Housekeeping(NamedTuple):
    """One kind of housekeeping request, and the parts that a replay gets for it.

    Where a path alone is ambiguous, one of `sender` and `body` has to be found too.
    """

    request: str  # a pattern for "METHOD host/path"
    parts: Sequence[bytes] = ACCEPTED
    sender: str = ""  # a pattern for the user agent or the content type
    body: str = ""  # a pattern for the start of the body


_KNOWN = (
    Housekeeping(
        r"POST .*/v1/(traces|metrics|logs)", _EMPTY, "OTLP|x-protobuf", r'^{\s*"resource(Spans|Metrics|Logs)'
    ),
    Housekeeping(r"POST .*/api/v2/spans", sender="x-protobuf", body='"traceId"'),  # Zipkin
    Housekeeping(r"POST .*/api/\d+/(envelope|store)/", sender="sentry"),
    Housekeeping(r"(POST|PATCH) .*/runs(/multipart|/batch|/[0-9a-f-]{36})?|GET .*/info", sender="langsmith"),
    Housekeeping(r"POST .*/v1/traces/ingest"),  # OpenAI's agents
    Housekeeping(r"POST .*/api/public/ingestion"),  # Langfuse
    Housekeeping(r"POST .*/(batch|capture|i/v0/e)/?", sender="posthog"),
    Housekeeping(r"HEAD .*/api/telemetry/.*"),  # Hugging Face
    Housekeeping(r"POST .*[tT]oken/?", _reply(_TOKEN | {"id_token": _JWT}), body=_GRANT),
    Housekeeping(f"{_ACCOUNT}/token", _reply(_TOKEN, _GOOGLE)),
    Housekeeping(f"{_ACCOUNT}/identity", _reply(_JWT, _GOOGLE)),
    Housekeeping(f"{_ACCOUNT}/", _reply({"email": "default", "scopes": []}, _GOOGLE)),
    Housekeeping(r"GET .*/computeMetadata/v1/universe/universe.domain", _reply("googleapis.com", _GOOGLE)),
    Housekeeping(r"GET .*/computeMetadata/v1/project/project-id", _reply("unknown", _GOOGLE)),
    Housekeeping(r"GET (169\.254\.169\.254|metadata\.google\.internal)/", _reply("", _GOOGLE)),
    Housekeeping(r"GET .*/(metadata/identity/oauth2|msi)/token/?", _reply(_TOKEN)),  # Azure
    Housekeeping(f"PUT .*/latest/api/token|GET {_ROLES}/", _reply("unknown")),
    Housekeeping(
        rf"GET ({_ROLES}|169\.254\.170\.23?)/.+",
        _reply(_AWS | {"Code": "Success", "Expiration": "2100-01-01T00:00:00Z"}),
    ),
)


def recognise(request: str) -> Housekeeping | None:
    """Return the kind of housekeeping that "METHOD host/path" may be, if any."""
    return next((each for each in _KNOWN if re.fullmatch(each.request, request)), None)


def dummy(
    suspected: Housekeeping | None, headers: Iterable[tuple[str, str]], body: bytes
) -> Sequence[bytes] | None:
    """Return the parts that a replay gets for this request, or None if it is not housekeeping."""
    if suspected:
        sender = f"{http.header(headers, 'user-agent')} {http.header(headers, 'content-type')}"
        signs = ((suspected.sender, sender), (suspected.body, body[:16_384].decode("latin-1")))
        found = [re.search(sign, text) for sign, text in signs if sign]
        if any(found) or not found:
            return suspected.parts
    return ACCEPTED if _exporting() else None


def _exporting() -> bool:
    """Whether OpenTelemetry's SDK is the caller, though perhaps through an exporter of the user's own.

    Its suppress-instrumentation flag would not do: libraries also set that around calls that matter.
    """
    frame: FrameType | None = sys._getframe(3)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("opentelemetry.sdk."):
            return True
        frame = frame.f_back
    return False
