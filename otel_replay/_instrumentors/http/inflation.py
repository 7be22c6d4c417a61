"""Lets a brotli or zstd response replay where its decoder is not installed.

If the client inflates such a body, the tape holds it inflated, and on replay the client is given no
decoder. A body that the program reads raw stays as it came.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from otel_replay._boundary import Call, current
from otel_replay._data.http import Head

_OPTIONAL = ("br", "zstd")  # the encodings for which a client needs a further package

_compressed: WeakKeyDictionary[Any, Call] = WeakKeyDictionary()  # live responses in one of those
_inflated: WeakSet[Any] = WeakSet()  # rebuilt responses whose body the tape holds inflated


def watch(response: Any, call: Call) -> None:
    """Take note of a client's live response to `call`, if its encoding needs a further package."""
    if encoding(response) in _OPTIONAL and (scope := current()) and scope.session.format > 2:
        _compressed[response] = call


def encoding(response: Any) -> str:
    """Return the Content-Encoding of a client's response. A mock's may have no headers."""
    return str(getattr(response, "headers", {}).get("content-encoding", "")).strip().lower()


def is_ordinary(response: Any) -> bool:
    """Tell whether it does not matter how the program reads that response."""
    return not _compressed or response not in _compressed


def note_inflating(response: Any) -> None:
    """Say that the client is about to inflate a response that is watched."""
    if call := _compressed.pop(response, None):
        call.inflated = True


def note_rebuilt(response: Any) -> None:
    """Say that a replay gives `response` an inflated body."""
    _inflated.add(response)


def stored(response: Any, head: Head) -> bytes:
    """Return the head of `response` for a tape. A fork stores a rebuilt one again."""
    return (head.of_inflated() if _inflated and response in _inflated else head).dumps()
