"""To be written."""

from types import ModuleType

from otel_replay._boundary import Patcher


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch nothing yet."""
