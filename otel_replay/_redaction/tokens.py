"""Signed tokens, which keep what they say and lose their signature.

A JWT becomes `header.claims.__REDACTED_JWT_SIGNATURE_1__`, which still parses. The session cookies of
Flask, Starlette and Django are treated alike, as are the rows of Django's sessions and Flask-Login's
remember-me cookie. The number tells apart tokens that say the same. It comes from no digest, since that would
let a reader of the tape try out keys.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import orjson

from otel_replay._redaction import csrf
from otel_replay._redaction.placeholder_text import has_placeholder, signature_placeholder
from otel_replay._redaction.syntax import Found

# How base64 starts JSON that is compressed, an object, an empty object, or a list of lists.
_STARTS = rb"(?:\.eJ|eyJ|e30|W1s)"
_TIME = rb"(?P<time>(?P<mark>[.:])[\w-]{6}(?P=mark))"
_SESSION = rb"(?P<data>%b[\w+/-]*+=*+)%b" % (_STARTS, _TIME)
_TOKEN = re.compile(
    rb'(?P<before>"?(?:(?i:bearer|jwt|token)(?: |%%20|\+))?)(?:'
    rb"(?P<header>eyJ[\w-]{8,4000}+)\.(?P<claims>ey[\w-]{5,16000}+)\."
    rb"|(?P<user>[\w.@-]{1,200}+\|)(?=[0-9a-f]{128}|__REDACTED_JWT_)"
    rb'|%b)(?P<signature>[\w-]{1,2000}+)(?P<after>=*+"?)' % _SESSION
)
_OURS = re.compile(rb"__REDACTED_JWT_(?:SIGNATURE|CLAIMS)_\d+__(?:A[AB]?)?")
_WITHOUT_SIGNATURE = re.compile(rb"(?<![\w-])ey[\w-]++\.ey[\w-]++\." + _OURS.pattern)
_WORD_START = rb"(?:(?<![\w-])|(?<=\\n))"
_SESSION_IN_TEXT = re.compile(rb"%b%b[\w-]*+%b[\w-]{27,86}+(?![\w-])" % (_WORD_START, _STARTS, _TIME))
_STRIPPED_SESSION = re.compile(rb"(?<![\w+-])%b%b" % (_SESSION, _OURS.pattern))
_KEYED_DIGEST = re.compile(rb'(?<="_auth_user_hash":")\w+')  # Django's, of the user's password
_ANY_TOKEN = b"__REDACTED_JWT__"
_LONGEST_DATA = 2 << 20
_MOST_REMEMBERED = 4 << 20  # bytes of tokens


class Stripped(NamedTuple):
    """A token as a tape keeps it, and the signature that it has lost, which is empty if it had none."""

    text: bytes
    signature: bytes


class Tokens:
    """Takes the signatures off one run's tokens. `redact` removes the secrets among their claims."""

    __slots__ = ("_counts", "_done", "_size")

    def __init__(self) -> None:
        self._done: dict[bytes, bytes] = {}
        self._counts: dict[bytes, int] = {}  # of the tokens that say the same
        self._size = 0

    def strip(self, value: bytes, redact: Callable[[bytes], bytes]) -> Stripped | None:
        """Return `value` without its signature, or None if it is no signed token that can be read.

        An unsigned or encrypted token is None too, since what would be left of it could still be used.
        """
        found = _TOKEN.fullmatch(value)
        if found is None:
            return None
        signature = found["signature"]
        canonical, flaw = _canonical(signature)
        token = value[found.end("before") : found.start("signature")] + canonical
        is_ours = _OURS.fullmatch(signature) is not None
        if (stripped := self._done.get(token)) is None:
            try:
                said, lost = _said(found, redact)
            except (ValueError, zlib.error):
                return None
            if is_ours and token == said + canonical:
                return Stripped(value, b"")
            if self._size > _MOST_REMEMBERED:
                self._done.clear()
                self._counts.clear()
                self._size = 0
            self._size += len(token) + len(said)
            number = self._counts[said] = self._counts.get(said, 0) + 1
            stripped = self._done[token] = said + signature_placeholder(number, lost)
        text = found["before"] + stripped + flaw + found["after"].lstrip(b"=")
        return Stripped(text, b"" if is_ours else signature)


def _find_session(data: bytes, at: int) -> Iterable[Found]:
    """Find signed data outside a cookie, as in a row of a database."""
    found = _SESSION_IN_TEXT.match(data, at)
    return [(at, found.end(), "session")] if found else ()


FINDERS = {b"csrf": csrf.find, **dict.fromkeys((b".eJ", b"eyJ", b"e30:"), _find_session)}


def is_signed(token: bytes) -> bool:
    """Tell whether `token` is a JWT that redaction would take the signature off, or has."""
    return token.startswith(b"eyJ") and Tokens().strip(token, lambda claims: claims) is not None


def has_lost_signature(token: bytes) -> bool:
    """Tell whether `token` ends in what stands for a signature."""
    return _OURS.fullmatch(token.rpartition(b".")[2]) is not None


def without_claims(data: bytes) -> bytes:
    """Return redacted data in the form in which it is compared.

    Any two JWTs are equal there, and two sessions are if they say the same, however that is packed.
    """
    if b"__REDACTED_JWT_" not in data:
        return data
    data = _WITHOUT_SIGNATURE.sub(_ANY_TOKEN, data)
    return _STRIPPED_SESSION.sub(lambda found: _contents(found) + found["time"] + _ANY_TOKEN, data)


def session_in(cookie: bytes) -> bytes | None:
    """Return what the signed session in a redacted cookie says, or None if it has none."""
    found = _STRIPPED_SESSION.search(cookie)
    return _contents(found) if found else None


def _contents(found: re.Match[bytes]) -> bytes:
    """Return what a session says, but for what depends on the key."""
    try:
        return _KEYED_DIGEST.sub(b"", _unpacked(found["data"]).rstrip())
    except (ValueError, zlib.error):
        return found["data"]


def stripped_in(data: bytes) -> list[bytes]:
    """Return the JWTs in redacted data, followed by all that stands for a signature."""
    return _WITHOUT_SIGNATURE.findall(data) + _OURS.findall(data) if b"__REDACTED_JWT_" in data else []


def _canonical(signature: bytes) -> tuple[bytes, bytes]:
    """Return a signature as a library would spell it, and what gives its placeholder the same flaw, if any.

    A library refuses faulty base64 with another exception than it has for a signature that does not fit.
    """
    if len(signature) % 4 == 1:
        return signature, b"A"
    canonical = encoded(_decoded(signature))
    return canonical, b"" if canonical == signature else b"AB"


def _said(found: re.Match[bytes], redact: Callable[[bytes], bytes]) -> tuple[bytes, bool]:
    """Return a token up to its signature, redacted, and whether it has lost something that it said."""
    if found["user"]:
        user = redact(found["user"])
        return user, has_placeholder(user)
    return _jwt(found, redact) if found["header"] else _session(found, redact)


def _jwt(found: re.Match[bytes], redact: Callable[[bytes], bytes]) -> tuple[bytes, bool]:
    """Do as `_said` does for a JWT."""
    header, claims = _decoded(found["header"]), _decoded(found["claims"])
    algorithm = orjson.loads(header).get("alg")
    if not isinstance(algorithm, str) or algorithm.lower() in ("", "none"):
        raise ValueError("The token is not signed.")
    orjson.loads(claims)  # or it raises
    clean = redact(header), redact(claims)
    parts = found.group("header", "claims") if clean == (header, claims) else map(encoded, clean)
    return b".".join([*parts, b""]), any(map(has_placeholder, clean))


def _session(found: re.Match[bytes], redact: Callable[[bytes], bytes]) -> tuple[bytes, bool]:
    """Do as `_said` does for the JSON that itsdangerous or Django has signed."""
    text = found["data"]
    data = _unpacked(text)
    orjson.loads(data)  # or it raises
    if (clean := redact(data)) != data:
        # Starlette uses the standard alphabet and needs padding, which the others must not have.
        whole = clean + b" " * (-len(clean) % 3)
        text = base64.b64encode(whole) if re.search(rb"[+/=]", text) else encoded(whole)
    return text + found["time"], has_placeholder(csrf.left_out(clean))


def _unpacked(text: bytes) -> bytes:
    """Return the JSON of a session. A dot marks it as compressed."""
    data = _decoded(text.lstrip(b"."))
    return zlib.decompressobj().decompress(data, _LONGEST_DATA) if text.startswith(b".") else data


def encoded(data: bytes) -> bytes:
    """Return `data` in base64 as tokens spell it."""
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _decoded(text: bytes) -> bytes:
    return base64.urlsafe_b64decode(text + b"==")
