"""A part of a tool's step that is no result, and that no result can be mistaken for."""

from __future__ import annotations

from typing import Any

from otel_replay._codec.kinds import Kind, add


class Echo:
    """Something that a tool did while it ran, such as calling a callback. `content` says what."""

    __slots__ = ("content",)

    def __init__(self, content: Any) -> None:
        self.content = content


add(Kind("echo", Echo, lambda cls, content: cls(content), lambda echo: echo.content))
