"""This instrumentor has no patches yet."""

from typing import Any

from otel_replay._boundary import Patcher


def install(module: Any, patch: Patcher) -> None:
    """Patch nothing."""
