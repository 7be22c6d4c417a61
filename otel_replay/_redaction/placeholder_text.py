"""What stands where a secret stood: `__REDACTED_API_KEY__`.

It needs no escaping in JSON, a URL or a header, and is made from a kind or a name, never from the value.
"""

from __future__ import annotations

import re
from functools import lru_cache

PREFIX = b"__REDACTED_"
PLACEHOLDER = re.compile(PREFIX + rb"[A-Z0-9]++(?:_[A-Z0-9]++){0,40}+__")
PLACEHOLDER_IN_TEXT = re.compile(PLACEHOLDER.pattern.decode())
PRESENTED = PREFIX + b"SENT_"  # starts that of a credential which only a web request has named
_SIGNATURE = PREFIX + b"JWT_SIGNATURE_"


@lru_cache(maxsize=1024)
def placeholder(name: str) -> str:
    """The placeholder for a kind of secret, or for the environment variable `name`."""
    words = re.findall(r"[A-Z0-9]+", name.upper()[:80])
    return f"__REDACTED_{'_'.join(words) or 'SECRET'}__"


def signature_placeholder(number: int, lost_claims: bool) -> bytes:
    """The placeholder for a token's signature. Its length is a multiple of four, so it is valid base64."""
    start = b"__REDACTED_JWT_CLAIMS_" if lost_claims else _SIGNATURE
    digits = b"%d__" % number
    return start + b"0" * (-len(start + digits) % 4) + digits


def has_placeholder(data: bytes) -> bool:
    """Whether anything in `data` has been replaced, be it only a token's signature."""
    return PREFIX in data and PLACEHOLDER.search(data) is not None


def placeholders(data: bytes) -> list[str]:
    """The distinct placeholders in `data`, in order of first appearance.

    That of a token's signature is left out: a program that reads the token misses nothing but its check.
    """
    distinct = dict.fromkeys(PLACEHOLDER.findall(data))
    return [found.decode() for found in distinct if not found.startswith(_SIGNATURE)]


def is_redacted_copy(copy: bytes, real: bytes) -> bool:
    """Tell whether two contents are equal but for what the placeholders in `copy` stand for."""
    first, *rest = PLACEHOLDER.split(copy)
    if not rest or not (real.startswith(first) and real.endswith(rest[-1])):
        return copy == real
    at = len(first)
    for piece in rest[:-1]:
        if (at := real.find(piece, at)) < 0:
            return False
        at += len(piece)
    return at <= len(real) - len(rest[-1])
