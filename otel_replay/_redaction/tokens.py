"""Signed tokens, which keep what they say and lose their signature.

A JWT becomes `header.claims.__REDACTED_JWT_SIGNATURE_1__`, which still parses. The session cookies of
Flask, Starlette and Django are treated alike. The number tells apart tokens that say the same. It comes from
no digest, since that would let a reader of the tape try out keys.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

import orjson

from otel_replay._redaction.placeholder_text import has_placeholder, signature_placeholder

_TOKEN = re.compile(
    rb'(?P<before>"?(?:(?i:bearer|jwt|token)(?: |%20|\+))?)(?:'
    rb"(?P<header>eyJ[\w-]{8,4000}+)\.(?P<claims>ey[\w-]{5,16000}+)\."
    rb"|(?P<data>(?:\.eJ|eyJ)[\w+/=-]{4,16000}+)(?P<time>(?P<mark>[.:])[\w-]{6}(?P=mark))"
    rb')(?P<signature>[\w-]{1,2000}+)(?P<after>=*+"?)'
)
_OURS = re.compile(rb"__REDACTED_JWT_(?:SIGNATURE|CLAIMS)_\d+__(?:A[AB]?)?")
_WITHOUT_SIGNATURE = re.compile(rb"(?<![\w-])ey[\w-]++\.ey[\w-]++\." + _OURS.pattern)
_LONGEST_DATA = 1 << 16
_MOST_REMEMBERED = 2000


class Stripped(NamedTuple):
    """A token as a tape keeps it, and the signature that it has lost, which is empty if it had none."""

    text: bytes
    signature: bytes


class Tokens:
    """Takes the signatures off one run's tokens. `redact` removes the secrets among their claims."""

    __slots__ = ("_counts", "_done")

    def __init__(self) -> None:
        self._done: dict[bytes, bytes] = {}
        self._counts: dict[bytes, int] = {}  # of the tokens that say the same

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
                said, lost = _jwt(found, redact) if found["header"] else _session(found, redact)
            except (ValueError, zlib.error):
                return None
            if len(self._done) > _MOST_REMEMBERED:
                self._done.clear()
                self._counts.clear()
            if is_ours and token == said + canonical:
                return Stripped(value, b"")
            number = self._counts[said] = self._counts.get(said, 0) + 1
            stripped = self._done[token] = said + signature_placeholder(number, lost)
        text = found["before"] + stripped + flaw + found["after"].lstrip(b"=")
        return Stripped(text, b"" if is_ours else signature)


def is_signed(token: bytes) -> bool:
    """Tell whether `token` is a JWT that redaction would take the signature off, or has."""
    return token.startswith(b"eyJ") and Tokens().strip(token, lambda claims: claims) is not None


def has_lost_signature(token: bytes) -> bool:
    """Tell whether `token` ends in what stands for a signature."""
    return _OURS.fullmatch(token.rpartition(b".")[2]) is not None


def without_claims(data: bytes) -> bytes:
    """Return redacted data with nothing of each JWT but a placeholder, so that any two compare equal."""
    return _WITHOUT_SIGNATURE.sub(b"__REDACTED_JWT__", data) if b"__REDACTED_JWT_" in data else data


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


def _jwt(found: re.Match[bytes], redact: Callable[[bytes], bytes]) -> tuple[bytes, bool]:
    """Return a JWT up to its signature, redacted, and whether it has lost a claim."""
    header, claims = _decoded(found["header"]), _decoded(found["claims"])
    algorithm = orjson.loads(header).get("alg")
    if not isinstance(algorithm, str) or algorithm.lower() in ("", "none"):
        raise ValueError("The token is not signed.")
    orjson.loads(claims)  # or it raises
    clean = redact(header), redact(claims)
    parts = found.group("header", "claims") if clean == (header, claims) else map(encoded, clean)
    return b".".join([*parts, b""]), any(map(has_placeholder, clean))


def _session(found: re.Match[bytes], redact: Callable[[bytes], bytes]) -> tuple[bytes, bool]:
    """Do as `_jwt` does for the JSON that itsdangerous or Django has signed. A dot marks it as compressed."""
    text = found["data"]
    data = _decoded(text.lstrip(b"."))
    if text.startswith(b"."):
        data = zlib.decompressobj().decompress(data, _LONGEST_DATA)
    orjson.loads(data)  # or it raises
    if (clean := redact(data)) != data:
        # Starlette uses the standard alphabet and needs padding, which the others must not have.
        whole = clean + b" " * (-len(clean) % 3)
        text = base64.b64encode(whole) if re.search(rb"[+/=]", text) else encoded(whole)
    return text + found["time"], has_placeholder(clean)


def encoded(data: bytes) -> bytes:
    """Return `data` in base64 as tokens spell it."""
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _decoded(text: bytes) -> bytes:
    return base64.urlsafe_b64decode(text + b"==")
