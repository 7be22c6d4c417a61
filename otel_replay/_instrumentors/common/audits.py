"""Shows Python's audit events to the checks on what a replay does with content that its tape supplied."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from otel_replay._boundary import Session

T = TypeVar("T")


def open_replays(watched: Mapping[Session, T]) -> list[tuple[Session, T]]:
    """Return the replays that have not ended, each with what `watched` holds for it."""
    return [(session, held) for session, held in list(watched.items()) if not session.ended]


def add_hook(watched: Mapping[Session, T], checks: Mapping[str, Callable[..., None]]) -> None:
    """Add an audit hook, which can't be taken off. Only a replay may call this.

    For each of the `open_replays`, an event's check is called with that pair and the event's arguments.
    """

    is_finalizing = sys.is_finalizing

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in checks and watched and not is_finalizing():
            for session, held in open_replays(watched):
                checks[event](session, held, *arguments)

    sys.addaudithook(hook)
