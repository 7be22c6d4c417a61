"""The check of a JWT's signature in PyJWT, python-jose, joserfc and Authlib.

Only the innermost question is answered from the tape: does this signature fit? The library makes its other
checks for real, at the recorded time, so a change to `audience=` or `algorithms=` has its effect.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, Scope, require, require_parameters, untracked
from otel_replay._boundary.callsite import call_site
from otel_replay._instrumentors.auth import checks
from otel_replay._redaction import tokens


def install_pyjwt(jwt: ModuleType, patch: Patcher) -> None:
    """Patch PyJWT, on which flask-jwt-extended and Simple JWT build."""
    if not hasattr(jwt, "PyJWS"):  # another package has the same name
        return
    _patch_algorithms(patch, jwt.algorithms.get_default_algorithms().values(), "msg", "key", "sig")
    require(jwt.PyJWS, "_algorithms")
    require_parameters(verify := jwt.PyJWS._verify_signature, "signing_input", "header", "signature", "key")

    # It adds one frame only, so that the library's warnings still point into the same file.
    @functools.wraps(verify)
    def verify_signature(
        self: Any, message: Any, header: Any, signature: Any, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            return verify(self, message, header, signature, *args, **kwargs)
        except jwt.InvalidAlgorithmError:

            def fits() -> Any:
                algorithm, key = self._algorithms[header["alg"]], args[0]
                return algorithm.verify(message, algorithm.prepare_key(key), signature)

            with suppress(Exception):  # the key is of another kind, so there is no answer
                _check_in_case(message, signature, fits)
            raise

    patch.set(jwt.PyJWS, "_verify_signature", verify_signature)


def install_jose(jws: ModuleType, patch: Patcher) -> None:
    """Patch python-jose."""
    require(jws, "_get_keys")
    require_parameters(jws._sig_matches_keys, "keys", "signing_input", "signature", "alg")
    require_parameters(jws._verify_signature, "signing_input", "header", "signature", "key", "algorithms")
    require_parameters(jws._sign_header_and_claims, "encoded_header", "encoded_claims")

    def verify_signature(wrapped: Original, _: None, args: Any, kwargs: Any) -> Any:
        message, header, signature, key, allowed = args
        if isinstance(allowed, Collection) and (name := header.get("alg")) not in allowed:
            with suppress(Exception):  # the key is of another kind, so there is no answer
                keys = jws._get_keys(key)
                _check_in_case(
                    message, signature, lambda: jws._sig_matches_keys(keys, message, signature, name)
                )
        return wrapped(*args, **kwargs)

    patch.wrap(jws, "_verify_signature", verify_signature, outside_runs=False)
    patch.wrap(jws, "_sig_matches_keys", functools.partial(_verify, 1, 2), outside_runs=False)
    patch.for_replay(functools.partial(_watch_signing, jws, "_sign_header_and_claims"))


def install_joserfc(jws: ModuleType, patch: Patcher) -> None:
    """Patch joserfc, which recent releases of Authlib also use."""
    _patch_algorithms(patch, jws.JWSRegistry.algorithms.values(), "msg", "sig", "key")


def install_authlib(jose: ModuleType, patch: Patcher) -> None:
    """Patch Authlib."""
    _patch_algorithms(patch, jose.JsonWebSignature.ALGORITHMS_REGISTRY.values(), "msg", "sig", "key")


def _patch_algorithms(patch: Patcher, algorithms: Iterable[object], *parameters: str) -> None:
    """Patch `verify`, which has these parameters, and `sign` in the classes of a library's algorithms."""
    classes = [cls for cls in dict.fromkeys(map(type, algorithms)) if not cls.__name__.startswith("None")]
    for cls in classes:
        require_parameters(vars(cls).get("verify") or cls.verify, *parameters)  # type: ignore[attr-defined]
        patch.wrap(cls, "verify", functools.partial(_verify, 0, parameters.index("sig")), outside_runs=False)
        patch.for_replay(functools.partial(_watch_signing, cls, "sign"))


def _verify(message_at: int, signature_at: int, wrapped: Original, _: Any, args: Any, kwargs: Any) -> Any:
    """Wrap a function that tells whether a signature fits, and has it and the message at these positions."""
    scope = checks.checking()
    token = _token(args[message_at], args[signature_at]) if len(args) > signature_at else None
    if scope is None or token is None:
        return wrapped(*args, **kwargs)
    fits = _recorded(scope, token, args[signature_at]) if scope.session.replaying else None
    if fits is None:
        with untracked():
            fits = wrapped(*args, **kwargs)
    checks.keep(scope, token.decode(), {"fits": bool(fits)})
    return fits


def _recorded(scope: Scope, token: bytes, signature: bytes) -> bool | None:
    """Return the recorded answer for a token from the tape or of the replay's own making. Else it is None."""
    session = scope.session
    is_taped = tokens.has_lost_signature(token)
    if not (is_taped or {signature, tokens.encoded(signature)} & session.state(checks.Progress).signed):
        return None
    # What stood for a flaw in its base64 is no part of its name.
    name = (token.removesuffix(b"AA") if is_taped else token).decode()
    found = checks.remaining(scope, name)[:1] or checks.every(scope, name) or checks.every(scope, f"{name} ?")
    given = {answer.get("fits") is True for answer in found}
    if len(given) == 1:
        return given.pop()
    if is_taped:
        session.mark_inexact(
            f"a token's signature was redacted, and the tape has no answer for its check ({call_site()})"
        )
    return None


def _check_in_case(message: bytes, signature: bytes, fits: Callable[[], object]) -> None:
    """Record whether the signature fits a token that is refused for its algorithm before that is asked.

    A replay needs the answer if the program has been changed to allow the algorithm.
    """
    scope = checks.checking()
    if scope and not scope.session.replaying and (token := _token(message, signature)):
        with untracked():
            answer = bool(fits())
        checks.keep(scope, f"{token.decode()} ?", {"fits": answer})


def _watch_signing(owner: object, name: str, patch: Patcher) -> None:
    patch.wrap(owner, name, _sign, outside_runs=False)


def _sign(wrapped: Original, _: Any, args: Any, kwargs: Any) -> Any:
    """Note the signatures that a replay makes, since its key need not fit the recorded public one."""
    made = wrapped(*args, **kwargs)
    if (scope := checks.checking()) and scope.session.replaying:
        # python-jose gives the whole token, as text.
        signature = made.rpartition(".")[2].encode() if isinstance(made, str) else made
        scope.session.state(checks.Progress).signed.add(signature)
    return made


def _token(message: object, signature: object) -> bytes | None:
    """Put a token together again. It is None unless redaction knows it, or its name would leak it."""
    if not (isinstance(message, bytes) and isinstance(signature, bytes)):
        return None
    token = message + b"." + tokens.encoded(signature)
    return token if tokens.is_signed(token) else None
