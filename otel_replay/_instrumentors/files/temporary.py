"""A replay's new temporary files, which are real files in the scratch folder for native code's sake."""

from __future__ import annotations

import os
import tempfile
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, guarding, require_parameters
from otel_replay._guard import scratch
from otel_replay._guard.paths import on_a_tools_account


def _folder(given: Any) -> Any:
    """Return the folder in which to make a temporary file that the program wants in `given`."""
    if guarding() is None or on_a_tools_account():
        return given
    if given is not None and os.path.normpath(os.fsdecode(given)) != tempfile.gettempdir():
        return given
    folder = scratch.subfolder("tmp")
    return os.fsencode(folder) if isinstance(given, bytes) else folder


def _sanitize_params(wrapped: Original, *args: Any) -> Any:
    prefix, suffix, folder, kind = wrapped(*args)
    return prefix, suffix, _folder(folder), kind


def _mktemp(wrapped: Original, suffix: str = "", prefix: str = tempfile.template, dir: Any = None) -> Any:
    return wrapped(suffix, prefix, _folder(dir))


def install(module: ModuleType, patch: Patcher) -> None:
    """Have `tempfile` use the scratch folder in a replay, while `gettempdir()` keeps its value."""
    require_parameters(module._sanitize_params, "prefix", "suffix", "dir")
    patch.intercept(module._sanitize_params, _sanitize_params)
    patch.intercept(module.mktemp, _mktemp)
