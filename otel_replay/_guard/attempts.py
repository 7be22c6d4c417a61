"""How a seam says what a call is about to do.

A seam is a place where Python can see a call that has a side effect. The guard refuses what it sees
there, and a recording notes the same as a gap.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from otel_replay._boundary import untracked
from otel_replay._data.modes import Effect
from otel_replay._guard import temporary

_URL = re.compile(r"(\w[\w+.-]+)://(?:[^/]*@)?([^/?]*)")


class Attempt(NamedTuple):
    """A side effect that is about to happen. `action` goes on from "Replay refused to"."""

    effect: Effect
    action: str


# Takes a call's own arguments, `self` among them, and returns None if the call is harmless. It must
# accept arguments that the call itself would reject.
Seam = Callable[..., Attempt | None]
# By module, its seams. A key is a class's name and a colon, if they are methods, and then the names of
# the functions, which may hold `*`. A release of the library has to have at least one of them.
Table = dict[str, dict[str, Seam]]


def always(effect: Effect, action: str) -> Seam:
    """Return the seam of a call that has the same effect whatever its arguments are."""
    attempt = Attempt(effect, action)
    return lambda *_, **__: attempt


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, *names: str) -> Any:
    """Return the argument that was passed at `position` or by one of `names`, or else None."""
    return args[position] if position < len(args) else next((kwargs[n] for n in names if n in kwargs), None)


def native_write(verb: str, target: Any) -> Attempt | None:
    """Describe native code's write to a path or URL. A file object is harmless: Python has opened it."""
    if not isinstance(target, str | bytes | os.PathLike):
        return None
    name = os.fsdecode(target).removeprefix("file://")
    if url := _URL.match(name):  # the rest of it may hold a secret
        return None if url[1] == "memory" else Attempt(Effect.NETWORK, f"{verb} '{url[1]}://{url[2]}'")
    if not name or "\0" in name or name in (os.devnull, "/dev/stdout", "/dev/stderr"):
        return None
    with untracked():  # native code sees the real disk
        path = os.path.realpath(os.path.expanduser(name))
    return None if temporary.is_the_runs_own(path) else Attempt(Effect.FILES, f"{verb} {path!r}")
