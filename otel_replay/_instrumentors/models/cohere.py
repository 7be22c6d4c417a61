"""cohere sends through httpx. This adds a replay's dummy key."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.credentials import supply_key


def install(module: Any, patch: Patcher) -> None:
    supply_key(patch, module.BaseCohere, module.AsyncBaseCohere, parameter="token")
