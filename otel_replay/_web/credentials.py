"""What a replay sends in place of the credentials that a recorded request has lost.

One that equalled a secret variable is on the tape as that variable's placeholder, and is sent again as
whatever this machine has for the variable. Any other is sent as its placeholder, which equals no key.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
import re
from collections.abc import Callable
from urllib.parse import quote

from otel_replay._data.text import line
from otel_replay._instrumentors.auth.checks import KIND, presented
from otel_replay._instrumentors.machine import variables
from otel_replay._redaction import Redactor, csrf, has_placeholder, placeholder, placeholders
from otel_replay._redaction.names import credential
from otel_replay._redaction.placeholder_text import PLACEHOLDER, PRESENTED
from otel_replay._redaction.tokens import has_lost_signature
from otel_replay._replay.session import Replay
from otel_replay._web.recorded import Request

_ANY = PLACEHOLDER.pattern.decode()
_PARAMETER = re.compile(rf"(?:^|(?<=&))(?P<name>[\w.-]{{1,64}})=(?P<value>{_ANY})(?=&|$)")
_MEMBER = re.compile(rf'"(?P<name>[\w.-]{{1,64}})" ?: ?"(?P<value>{_ANY})(?=")')
_DIGESTS = ("sha1", "sha256", "sha384", "sha512", "sha3_256", "blake2b")  # by which keys are looked up
_MOST = 500
_REFUSALS = (302, 303, 307, 400, 401, 403)  # a redirect may lead to a login page


def restored(request: Request, replay: Replay) -> Request:
    """Return the request as `replay` is to send it, and tell the replay's checks what it presents.

    The replay is marked as not exact if the body or query has lost anything but a credential.
    """
    body = request.body.decode("latin-1")
    if not replay.has_inputs("auth"):
        _note_losses(replay, request.query + body)
        return request
    lender = _Lender(replay.matcher.redactor, _keys_that_are_tokens(replay))
    _note_losses(replay, _PARAMETER.sub(_unless_credential, request.query) + _in_body(body, _unless_key))
    body = _in_body(body, lender.field)
    headers = [
        (name, value if name in request.replaced else lender.header(name, value, request.basic))
        for name, value in request.headers
    ]
    if grown := len(body) - len(request.body):
        headers = [
            (name, str(int(value) + grown) if name == "content-length" else value) for name, value in headers
        ]
    path, query = lender.encoded(request.path), _PARAMETER.sub(lender.field, request.query)

    given = presented(replay)
    recorded = [value for name, value in headers if name not in request.replaced]
    given.text = "\n".join([*recorded, *lender.sent, path, query, body]).encode("latin-1", "replace")
    if not (request.replaced or replay.options.replaced):
        given.is_unchanged = lambda: not replay.report.live
    return dataclasses.replace(request, path=path, query=query, headers=headers, body=body.encode("latin-1"))


def advice(request: Request, status: int) -> str:
    """Say how redaction may have made the application answer with `status`, or nothing if it can't have."""
    if status not in _REFUSALS:
        return ""
    names = [
        name for name, value in request.headers if name not in request.replaced and _is_lost(name, value)
    ]
    if not names:
        return "A credential in the request's query was redacted." if _is_lost("", request.query) else ""
    name = min(names, key=lambda name: name == "cookie")
    lost = "was signed with a key that was redacted" if "signature" in name else "was redacted"
    return (
        f"The request's {line(name, 60)} header {lost}, which is the likely cause. Turn that check off "
        "for the replay, or give a header to otel_replay.web.resend(player, app, headers=...)."
    )


def _keys_that_are_tokens(replay: Replay) -> dict[str, bytes]:
    """Return the placeholder of each variable that held a JWT which was compared and not verified."""
    return {
        value: placeholder(key.rpartition("/")[2]).encode()
        for key, value in variables.facts.recorded(replay).items()
        if value and has_lost_signature(value.encode(errors="replace")) and not replay.inputs(KIND, value)
    }


def _is_lost(name: str, value: str) -> bool:
    return "signature" in name or has_placeholder(value.encode("latin-1"))


def _note_losses(replay: Replay, text: str) -> None:
    if placeholders(csrf.left_out(text.encode("latin-1"))):
        replay.mark_inexact("the request holds a placeholder in place of a secret")


def _in_body(body: str, change: Callable[[re.Match[str]], str]) -> str:
    """Change each field of a form or of JSON that is named like a credential and holds a placeholder."""
    for pattern in (_PARAMETER, _MEMBER) if "__REDACTED_" in body else ():
        body = pattern.sub(lambda field: change(field) if credential(field["name"]) else field[0], body)
    return body


def _unless_credential(field: re.Match[str]) -> str:
    return (
        "" if credential(field["name"]) or field["name"] in ("key", "code", "sig", "signature") else field[0]
    )


def _unless_key(field: re.Match[str]) -> str:
    """Drop a field of the body that held one of the program's own keys."""
    return field[0] if field["value"].encode().startswith(PRESENTED) else ""


class _Lender:
    """Puts this machine's secrets in place of their placeholders. `sent` has each credential, as it goes."""

    def __init__(self, redactor: Redactor, tokens: dict[str, bytes]) -> None:
        self._redactor, self._tokens = redactor, tokens
        self.sent: list[str] = []

    def header(self, name: str, value: str, basic: list[str]) -> str:
        if name == "authorization" and basic:
            pair = ":".join(re.sub(_ANY, self._value, part.encode().decode("latin-1")) for part in basic)
            return "Basic " + base64.b64encode(pair.encode("latin-1")).decode()
        scheme, space, token = value.rpartition(" ")
        if (name_of_key := self._tokens.get(token)) and (
            key := self._redactor.lend(name_of_key)
        ) != name_of_key:
            return scheme + space + key.decode("latin-1")
        return re.sub(_ANY, self._value, value)

    def encoded(self, text: str) -> str:
        return re.sub(_ANY, lambda found: quote(self._value(found), safe="", encoding="latin-1"), text)

    def field(self, field: re.Match[str]) -> str:
        start = field[0].removesuffix(field["value"])
        if field.re is _PARAMETER:
            return start + self.encoded(field["value"])
        value = re.sub(_ANY, self._value, field["value"])
        return start + json.dumps(value.encode("latin-1").decode(errors="replace"))[1:-1]

    def _value(self, found: re.Match[str]) -> str:
        """Return the secret for a placeholder, or else that itself, with a character for each byte."""
        value = self._redactor.lend(found[0].encode())
        if (text := value.decode("latin-1")) not in self.sent and len(self.sent) < _MOST:
            # The tape has the digest of the recorded credential, which a placeholder matches.
            digests = [hashlib.new(name, value, usedforsecurity=False).hexdigest() for name in _DIGESTS]
            for digest in digests:
                self._redactor.learn(digest, "digest")
            self.sent += [text, *digests]
        return text
