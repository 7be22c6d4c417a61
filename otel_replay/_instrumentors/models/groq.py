"""groq sends through httpx. This adds a replay's dummy key and its shortcut."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.credentials import supply_key
from otel_replay._instrumentors.models import shortcut


def install(module: Any, patch: Patcher) -> None:
    shortcut.install(module, patch, module.Groq, module.AsyncGroq)
    supply_key(patch, module.Groq, module.AsyncGroq)
