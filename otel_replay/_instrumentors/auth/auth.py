"""Gives checks of credentials their recorded answers, since a tape holds neither signatures nor keys."""

from __future__ import annotations

from types import ModuleType

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.auth import signatures


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch the libraries of tokens as they are imported."""
    patch.later("jwt", signatures.install_pyjwt)
    patch.later("jose.jws", signatures.install_jose)
    patch.later("joserfc.jws", signatures.install_joserfc)
    patch.later("authlib.jose", signatures.install_authlib)
