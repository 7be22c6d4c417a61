"""groq sends through httpx. This adds a replay's dummy key and its shortcut."""

from __future__ import annotations

from typing import Any

from otel_replay.boundary import Patcher
from otel_replay_instrumentors import _shortcut
from otel_replay_instrumentors._keys import supply_key


def install(module: Any, patch: Patcher) -> None:
    _shortcut.install(module, patch, module.Groq, module.AsyncGroq)
    supply_key(patch, module.Groq, module.AsyncGroq)
