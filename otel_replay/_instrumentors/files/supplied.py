"""Keeps what only a foreign tape has supplied from being run."""

from __future__ import annotations

from otel_replay._boundary import Session


def note(session: Session, name: str, content: bytes) -> None:
    """Note that a replay is given `content` for a file, and that this machine does not have it."""
