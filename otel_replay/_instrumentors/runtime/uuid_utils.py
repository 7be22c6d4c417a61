"""The native id generator behind LangChain's run and message ids."""

from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.seams import record_ids


def install(module: Any, patch: Patcher) -> None:
    """Record its random and its time-ordered ids."""
    record_ids(patch, module.uuid4, 4)
    record_ids(patch, module.uuid7, 7)
