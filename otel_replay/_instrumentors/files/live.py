"""What a fork's live tools and commands do to the disk, after which the tape is out of date there."""

from __future__ import annotations

import time
from contextlib import suppress

from otel_replay._boundary import Session, untracked
from otel_replay._boundary.supplied import lasting
from otel_replay._data.system import native_os

COARSE_NS = 20_000_000  # by which the time on a file may lag behind the clock


class _Live:
    """A replay's record of when its first step ran that may change files, and of what tools changed."""

    def __init__(self) -> None:
        self.since = 0
        self.paths: set[str] = set()


def note_step(session: Session, kind: str, server: object) -> None:
    """Note that a step is about to run for real."""
    live = lasting(session).state(_Live)
    if kind != "model" and server is None and not live.since:
        with untracked():
            live.since = time.time_ns() - COARSE_NS


def note_change(session: Session, path: str) -> None:
    """Note that a tool changes or deletes what is at `path`."""
    if session.replaying and (live := lasting(session).state(_Live)).since:
        live.paths.add(path)


def is_outdated(session: Session, path: str) -> bool:
    """Tell whether a step that ran live may have changed the real file or folder at `path`."""
    live: _Live | None = lasting(session).states.get(_Live)
    if live is None or not live.since:
        return False
    with suppress(OSError, ValueError):
        return path in live.paths or native_os.lstat(path).st_ctime_ns > live.since
    return False
