"""The standard library's uuids. Those made from a name are the same on every run."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from functools import partial
from random import Random
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, enter, fault, leave, reader


def _stand_in(version: int, chance: Random, last: str | None) -> str:
    """A random uuid of that version, in hexadecimal."""
    return f"{uuid.UUID(int=chance.getrandbits(128), version=4).int ^ ((4 ^ version) << 76):x}"


def _generate(stand_in: Any, original: Callable[..., uuid.UUID], /, *args: Any, **kwargs: Any) -> uuid.UUID:
    """Make a uuid, and record it whole. On replay, return the recorded one."""
    scope = current()
    if scope is None:
        return original(*args, **kwargs)
    token = enter(None)  # the generator's own reads stay off the tape
    try:
        made = original(*args, **kwargs)
    finally:
        leave(token)
    try:
        if (found := reader()) is not None and found.records_reads:
            digits = f"{made.int:x}"
            seen = scope.session.value(scope, "uuid", found, digits, stand_in)
            if seen != digits:
                return uuid.UUID(int=int(seen, 16), is_safe=made.is_safe)
    except Exception as error:
        fault(error, "a uuid")
    return made


def install(module: ModuleType, patch: Patcher) -> None:
    """Record each generator that this Python has."""
    for version in (1, 4, 6, 7, 8):
        if function := getattr(module, f"uuid{version}", None):
            patch.redirect(function, partial(_generate, partial(_stand_in, version)))
