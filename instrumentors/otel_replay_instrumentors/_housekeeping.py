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

from otel_replay import http
from otel_replay_instrumentors._keys import DUMMY_KEY

_FAR = 4_102_444_800  # the year 2100


def _reply(content: Any, *headers: tuple[str, str]) -> tuple[bytes, ...]:
    text = isinstance(content, str)
    body = content.encode() if text else orjson.dumps(content)
    kind = ("content-type", "text/plain" if text else "application/json")
    head = http.Head(200, [kind, ("content-length", str(len(body))), *headers], "OK").dumps()
    return (head, body) if body else (head,)


ACCEPTED, _EMPTY = DROPPED = _reply({}), _reply("")
_GOOGLE = ("metadata-flavor", "Google")
_JWT = ".".join(
    base64.urlsafe_b64encode(orjson.dumps(part)).decode().rstrip("=")
    for part in ({"alg": "none"}, {"exp": _FAR}, DUMMY_KEY)
)
_TOKEN = {"access_token": DUMMY_KEY, "token_type": "Bearer", "expires_in": 3600, "expires_on": _FAR}
_AWS = dict.fromkeys(("AccessKeyId", "SecretAccessKey", "Token"), DUMMY_KEY)
_GRANT = re.compile(rb'(^|[&"])grant_type(=|":\s*")(refresh_token|client_credentials|urn(:|%3A)ietf)')
_REFRESHED = _reply(_TOKEN)
_IDENTIFIED = _reply(_TOKEN | {"id_token": _JWT})


class Chore(NamedTuple):
    request: str  # a pattern for the end of "METHOD host/path"
    sign: str  # a pattern for the user agent, the content type or the body's start; paths alone are ambiguous
    parts: Sequence[bytes] = ACCEPTED


_CHORES = (
    Chore(r"POST .*/v1/(traces|metrics|logs)", r'OTLP|x-protobuf|"resource_?(Spans|Metrics|Logs)', _EMPTY),
    Chore(r"POST .*/api/v2/spans", r'x-protobuf|"traceId"'),  # Zipkin
    Chore(r"POST .*/api/\d+/(envelope|store)/", "sentry"),
    Chore(r"(POST|PATCH) .*/runs(/multipart|/batch|/[0-9a-f-]{36})?|GET .*/info", "langsmith"),
    Chore(r"POST .*/v1/traces/ingest", ""),  # OpenAI's agents
    Chore(r"POST .*/api/public/ingestion", ""),  # Langfuse
    Chore(r"POST .*/(batch|capture|i/v0/e)/?", "posthog"),
    Chore(r"HEAD .*/api/telemetry/.*", ""),  # Hugging Face
    Chore(r"GET .*/computeMetadata/v1/instance/service-accounts/.*/token", "", _reply(_TOKEN, _GOOGLE)),
    Chore(r"GET .*/computeMetadata/v1/instance/service-accounts/.*/identity", "", _reply(_JWT, _GOOGLE)),
    Chore(
        r"GET .*/computeMetadata/v1/instance/service-accounts/[^/]+/",
        "",
        _reply({"email": "default", "scopes": []}, _GOOGLE),
    ),
    Chore(r"GET .*/computeMetadata/v1/universe/universe.domain", "", _reply("googleapis.com", _GOOGLE)),
    Chore(
        r"GET (.*/computeMetadata/v1/project/project-id|(169\.254\.169\.254|metadata\.google\.internal)/)",
        "",
        _reply("unknown", _GOOGLE),
    ),
    Chore(r"GET .*/(metadata/identity/oauth2|msi)/token/?", "", _REFRESHED),  # Azure
    Chore(
        r"PUT .*/latest/api/token|GET .*/latest/meta-data/iam/security-credentials/", "", _reply("unknown")
    ),
    Chore(
        r"GET (.*/latest/meta-data/iam/security-credentials|169\.254\.170\.23?)/.+",
        "",
        _reply(_AWS | {"Code": "Success", "Expiration": "2100-01-01T00:00:00Z"}),
    ),
)


def chore(request: str) -> Chore | None:
    """The chore that "METHOD host/path" may be."""
    return next((each for each in _CHORES if re.fullmatch(each.request, request)), None)


def dummy(suspected: Chore | None, headers: Iterable[tuple[str, str]], body: bytes) -> Sequence[bytes] | None:
    """What a replay gets for this request, if it is housekeeping."""
    if suspected:
        signs = f"{http.header(headers, 'user-agent')} {http.header(headers, 'content-type')} {body[:200]!r}"
        if re.search(suspected.sign, signs, re.IGNORECASE):
            return suspected.parts
    if len(body) < 16_384 and (grant := _GRANT.search(body)):
        return _IDENTIFIED if grant[4] else _REFRESHED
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
