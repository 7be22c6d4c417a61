"""Text from a trace or a program, made safe to print."""

from __future__ import annotations

import re
from typing import Any

# Controls, which drive a terminal; characters that reorder or break a line; and lone surrogates.
_ACTIVE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_ACTIVE}]")
_IN_LINE = re.compile(rf"[\t\n{_ACTIVE}]")


def inert(text: str) -> str:
    """`text` with all that a terminal would act on written as an escape. Newlines and tabs stay."""
    return _IN_TEXT.sub(_escape, text)


def line(text: str, limit: int = 200) -> str:
    """`text` as one inert line of at most `limit` bytes."""
    data = _IN_LINE.sub(_escape, text[: limit + 1]).encode()
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _escape(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def memory_path(path: Any) -> str:
    """Return a path through attributes and keys as a person would write it, without odd keys."""
    root, *rest = path or ["memory"]
    return str(root) + "".join(
        f".{key}" if type(key) is str and key.isidentifier() else "[...]" for key in rest
    )
