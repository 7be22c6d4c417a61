"""Gives checks of credentials their recorded answers, since a tape holds neither signatures nor keys."""

from __future__ import annotations

from types import ModuleType

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.auth import comparisons, csrf, key_sets, passwords, signatures, throwaway_keys


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `compare_digest`, and the libraries of tokens as they are imported."""
    comparisons.install(patch)
    patch.later("jwt.jwks_client", key_sets.install)
    patch.later("jwt", signatures.install_pyjwt)
    patch.later("jose.jws", signatures.install_jose)
    patch.later("joserfc.jws", signatures.install_joserfc)
    patch.later("authlib.jose", signatures.install_authlib)
    patch.later("django.middleware.csrf", csrf.install_django)
    patch.later("flask_wtf.csrf", csrf.install_flask_wtf)
    patch.later("django.contrib.auth.base_user", passwords.install)
    for loaders in throwaway_keys.LOADERS:
        patch.later(loaders, throwaway_keys.install)
