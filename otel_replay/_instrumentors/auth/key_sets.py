"""PyJWT's client for published keys, which a warm server has cached and a laptop would have to fetch.

The fetch is housekeeping and stays off the tape. The keys that a run was given are among its checks.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, require, untracked
from otel_replay._instrumentors.auth import checks
from otel_replay._redaction import placeholder
from otel_replay._redaction.tokens import encoded

_PUBLIC_MEMBERS = ("kty", "kid", "use", "key_ops", "alg", "crv", "n", "e", "x", "y")
_ERRORS = ("PyJWKClientConnectionError", "PyJWKClientError", "PyJWKSetError")


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch the client in `module`, which is `jwt.jwks_client`."""
    require(module.PyJWK, "_jwk_data")
    for method in ("get_signing_key_from_jwt", "get_signing_key", "get_signing_keys"):
        patch.wrap(module.PyJWKClient, method, functools.partial(_look_up, method), outside_runs=False)


def _look_up(method: str, wrapped: Original, client: Any, args: Any, kwargs: Any) -> Any:
    """Return one key or all of them, as `method` does."""
    scope, jwt = checks.checking(), sys.modules["jwt"]
    if scope is None or (wanted := _wanted(jwt, method, [*args, *kwargs.values()])) is None:
        return wrapped(*args, **kwargs)
    name = f"{wanted} of {client.uri}"
    if scope.session.replaying:
        if not (recorded := checks.remaining(scope, name) or checks.every(scope, name)[-1:]):
            return wrapped(*args, **kwargs)
        checks.keep(scope, name, answer := recorded[0])
        if answer.get("error") in _ERRORS:
            raise wrapped.raises(getattr(jwt.exceptions, answer["error"])(answer.get("message")))
        keys = [jwt.PyJWK(members) for members in answer.get("keys", ())]
        return keys if method == "get_signing_keys" else keys[0]
    try:
        with untracked():
            found = wrapped(*args, **kwargs)
    except jwt.PyJWTError as error:
        checks.keep(scope, name, {"error": type(error).__name__, "message": str(error)})
        raise
    checks.keep(scope, name, {"keys": list(map(_public, found if isinstance(found, list) else [found]))})
    return found


def _wanted(jwt: Any, method: str, arguments: list[Any]) -> str | None:
    """Say which key a call asks for. It is None for a malformed token, which the client refuses by itself."""
    if method == "get_signing_keys":
        return "the keys"
    try:
        kid = (
            arguments[0] if method == "get_signing_key" else jwt.get_unverified_header(*arguments).get("kid")
        )
    except (jwt.PyJWTError, LookupError, TypeError):
        return None
    return f"the key {kid}"


def _public(key: Any) -> dict[str, Any]:
    """Return the members of a key that are no secret."""
    members = {name: key._jwk_data[name] for name in _PUBLIC_MEMBERS if name in key._jwk_data}
    if members.get("kty") == "oct":
        members["k"] = encoded(placeholder("signing_key").encode()).decode()
    return members
