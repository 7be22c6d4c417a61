"""SQLAlchemy's statements are recorded at the driver. This marks its own queries as housekeeping."""

from __future__ import annotations

from types import ModuleType

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.sql.housekeeping import as_housekeeping


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch the two places where SQLAlchemy queries for itself. If either has moved, neither is patched."""
    # Connecting includes the dialect's first-connect queries and the program's "connect" listeners.
    patch.wrap(module.pool.base, "_ConnectionRecord._ConnectionRecord__connect", as_housekeeping)
    patch.wrap(module.engine.default, "DefaultDialect._do_ping_w_event", as_housekeeping)
