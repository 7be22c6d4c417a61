"""The CSRF tokens of Django and Flask-WTF, which are secret, and are made from chance that is not recorded.

Redaction is told of each one that a run makes. The check of one that it has removed gets its recorded answer.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, require, untracked
from otel_replay._instrumentors.auth import checks
from otel_replay._redaction import has_placeholder, placeholder


def install_django(module: ModuleType, patch: Patcher) -> None:
    """Patch `django.middleware.csrf`."""
    require(module, "_mask_cipher_secret", "_check_token_format", "_does_token_match", "InvalidTokenFormat")
    patch.wrap(module, "_mask_cipher_secret", _make, outside_runs=False)
    for name in ("_check_token_format", "_does_token_match"):
        check = functools.partial(_check, f"Django's {name}", module.InvalidTokenFormat)
        patch.wrap(module, name, check, outside_runs=False)


def install_flask_wtf(module: ModuleType, patch: Patcher) -> None:
    """Patch `flask_wtf.csrf`."""
    patch.wrap(module, "generate_csrf", _make, outside_runs=False)
    check = functools.partial(_check, "Flask-WTF's validate_csrf", module.ValidationError)
    patch.wrap(module, "validate_csrf", check, outside_runs=False)


def _make(wrapped: Original, _: None, args: Any, kwargs: Any) -> Any:
    """Wrap a function that makes a token. A replay's token is the placeholder that the tape has for it."""
    scope = checks.checking()
    if scope is None:
        return wrapped(*args, **kwargs)
    if not scope.session.replaying:
        token = wrapped(*args, **kwargs)
        checks.keep(scope, "a new CSRF token", {"csrf_token": token})  # redaction learns it by this name
        return token
    if not _is_redacted(args):  # Django can't mask a placeholder
        wrapped(*args, **kwargs)  # Flask-WTF also writes to the session
    return placeholder("csrf")


def _check(name: str, refusal: type[Exception], wrapped: Original, _: None, args: Any, kwargs: Any) -> Any:
    """Wrap a function that checks a token, and either returns its finding or raises `refusal(reason)`."""
    scope = checks.checking()
    if scope is None:
        return wrapped(*args, **kwargs)
    recorded = checks.remaining(scope, name) if scope.session.replaying else []
    if recorded and _is_redacted([*args, *kwargs.values()]):
        checks.keep(scope, name, answer := recorded[0])
        if "refused" in answer:
            raise wrapped.raises(refusal(str(answer["refused"])))
        return answer.get("fits") is True
    try:
        with untracked():
            fits = wrapped(*args, **kwargs)
    except refusal as error:
        checks.keep(scope, name, {"refused": str(error)})
        raise
    checks.keep(scope, name, {"fits": bool(fits)})
    return fits


def _is_redacted(values: Any) -> bool:
    return any(isinstance(each, str) and has_placeholder(each.encode(errors="replace")) for each in values)
