"""What stands where a secret stood: `__REDACTED_API_KEY__`.

It needs no escaping in JSON, a URL or a header, and is made from a kind or a name, never from the value.
"""

from __future__ import annotations

import re
from functools import lru_cache

PREFIX = b"__REDACTED_"
PLACEHOLDER = re.compile(PREFIX + rb"[A-Z0-9]++(?:_[A-Z0-9]++){0,40}+__")


@lru_cache(maxsize=1024)
def placeholder(name: str) -> str:
    """The placeholder for a kind of secret, or for the environment variable `name`."""
    words = re.findall(r"[A-Z0-9]+", name.upper()[:80])
    return f"__REDACTED_{'_'.join(words) or 'SECRET'}__"


def has_placeholder(data: bytes) -> bool:
    return PREFIX in data and PLACEHOLDER.search(data) is not None


def placeholders(data: bytes) -> list[str]:
    """The distinct placeholders in `data`, in order of first appearance."""
    return [found.decode() for found in dict.fromkeys(PLACEHOLDER.findall(data))]
