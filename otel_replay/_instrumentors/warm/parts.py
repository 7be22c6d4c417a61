"""Installs the patches for one library so that a release which they don't fit costs only those."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Patcher

_log = logging.getLogger("otel_replay")


def later(patch: Patcher, module: str, install: Callable[[Any, Patcher], None]) -> None:
    """Do as `patch.later` does, but let `install` fail alone.

    That is no gap: a replay that needs what such a holder had in memory departs from its tape, and says so.
    """

    def attempt(imported: Any, _patch: Patcher) -> None:
        part = Patcher(patch.name)
        patch.on_undo(part.undo)
        try:
            install(imported, part)
        except Exception as error:
            part.undo()
            _log.warning("What this release of %s keeps in memory is not recorded (%s).", module, error)
        patch.patched += part.patched

    patch.later(module, attempt)
