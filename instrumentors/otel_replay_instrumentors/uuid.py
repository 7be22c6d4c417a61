"""The standard library's uuids. Those made from a name are the same on every run."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable
from random import Random
from types import ModuleType
from typing import Any

from otel_replay.boundary import Patcher, current, read_whole, reader


def _generate(version: int, original: Callable[..., uuid.UUID], *args: Any, **kwargs: Any) -> uuid.UUID:
    if current() is None or reader() is None:
        return original(*args, **kwargs)
    made: list[uuid.UUID] = []

    def generate() -> str:
        made.append(original(*args, **kwargs))
        return f"{made[0].int:x}"

    def stand_in(chance: Random, last: str | None) -> str:
        return f"{uuid.UUID(int=chance.getrandbits(128), version=4).int ^ ((4 ^ version) << 76):x}"

    number = int(read_whole("uuid", generate, stand_in), 16)
    return made[0] if number == made[0].int else uuid.UUID(int=number, is_safe=made[0].is_safe)


def install(module: ModuleType, patch: Patcher) -> None:
    for version in (1, 4, 6, 7, 8):
        if function := getattr(module, f"uuid{version}", None):
            patch.intercept(function, functools.partial(_generate, version))
