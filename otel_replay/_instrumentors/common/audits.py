"""Shows Python's audit events to the checks on what a replay does with content that its tape supplied."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from otel_replay._boundary import Session, guarding

T = TypeVar("T")


def open_replays(watched: Mapping[Session, T]) -> list[tuple[Session, T]]:
    """Return the replays that have not ended, each with what `watched` holds for it."""
    return [(session, held) for session, held in list(watched.items()) if not session.ended]


def add_hook(
    watched: Mapping[Session, T],
    checks: Mapping[str, Callable[..., None]],
    check_server: Callable[[Session, T, str, int | None], None],
) -> None:
    """Add an audit hook, which can't be taken off. Only a replay may call this.

    For each of the `open_replays`, an event's check is called with that pair and the event's arguments.
    `check_server` gets the host and port of each look-up or connection that the guard leaves alone.
    """

    def look_up(session: Session, held: T, host: Any, port: Any, *_: Any) -> None:
        if not session.offline and isinstance(host, str | bytes) and port and guarding() is None:
            check_server(session, held, os.fsdecode(host), int(port) if str(port).isdecimal() else None)

    def connect(session: Session, held: T, _socket: Any, address: Any) -> None:
        if isinstance(address, tuple) and len(address) > 1:
            look_up(session, held, *address)

    by_event = dict(checks)
    by_event["socket.getaddrinfo"], by_event["socket.connect"] = look_up, connect
    is_finalizing = sys.is_finalizing

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in by_event and watched and not is_finalizing():
            for session, held in open_replays(watched):
                by_event[event](session, held, *arguments)

    sys.addaudithook(hook)
