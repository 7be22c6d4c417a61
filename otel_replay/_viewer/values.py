"""Bytes from a tape as plain data, and plain data as text."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from otel_replay import _codec as codec
from otel_replay.errors import DamagedTape


class Binary(str):
    """Stands in for bytes that are not text."""


def from_json(data: bytes | str) -> Any:
    """Raises ValueError. Unlike orjson, this keeps integers of any size."""
    try:
        return json.loads(data if isinstance(data, str) else data.decode(), parse_constant=str)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def from_codec(data: bytes) -> Any:
    """Raises ValueError."""
    try:
        return codec.readable(data)
    except DamagedTape as error:
        raise ValueError(error) from None


def plain(data: bytes, *, http: bool = False) -> Any:
    """A body or a stored value as JSON data, or else as text."""
    with suppress(ValueError):
        return from_json(data) if http else from_codec(data)
    try:
        return data.decode()
    except UnicodeDecodeError:
        from zlib import crc32

        return Binary(f"<{len(data):,} bytes, checksum {crc32(data):08x}>")


def as_json(value: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, indent=indent)
    except RecursionError:
        return '"(too deep to show)"'


def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else as_json(value, indent)


def tidy(value: Any) -> str:
    """One spelling for data and for a string that holds it as JSON, so that the two compare equal."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            value = from_json(value)
    return as_text(value)


def duration(ns: int) -> str:
    seconds = max(ns, 0) / 1e9
    if seconds < 0.9995:
        return f"{seconds * 1e3:.{int(seconds < 0.00995)}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def moment(ns: int) -> str:
    """In the reader's time zone."""
    from datetime import datetime

    try:
        return f"{datetime.fromtimestamp(ns // 10**9):%Y-%m-%d %H:%M:%S}"
    except (OverflowError, OSError, ValueError):  # a span's times are whatever a back end says
        return "unknown"
