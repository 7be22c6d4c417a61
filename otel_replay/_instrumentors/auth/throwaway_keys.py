"""Gives a replay a key of its own where the program's private key is only a placeholder.

It can then load the key and sign. The signature is redacted before anything is compared, as the recorded
one was, and nobody else accepts it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, replaying, untracked
from otel_replay._redaction.placeholder_text import PLACEHOLDER

# Gives the kind of key that a loader needs, from its `self` and its arguments. None leaves the key alone.
Need = Callable[[Any, list[Any]], str | None]

_BY_ALGORITHM = {"ES256": "secp256r1", "ES384": "secp384r1", "ES512": "secp521r1", "EdDSA": "OKP"}
_BY_CLASS: dict[str, Need] = {
    "RSAKey.import_key": lambda *_: "RSA",
    "ECKey.import_key": lambda *_: "secp256r1",
    "OKPKey.import_key": lambda *_: "OKP",
}


def _curve(algorithm: Any, _: list[Any]) -> str:
    """Return the curve for one of PyJWT's algorithms. Older releases take any."""
    return str(getattr(getattr(algorithm, "expected_curve", None), "name", "secp256r1"))


def _by_algorithm(_: None, arguments: list[Any]) -> str | None:
    name = str(arguments[-1])
    return "RSA" if name.startswith(("RS", "PS")) else _BY_ALGORITHM.get(name)


LOADERS: dict[str, dict[str, Need]] = {
    "jwt.algorithms": {
        "HMACAlgorithm.prepare_key": lambda *_: "HMAC",
        "RSAAlgorithm.prepare_key": lambda *_: "RSA",
        "ECAlgorithm.prepare_key": _curve,
        "OKPAlgorithm.prepare_key": lambda *_: "OKP",
    },
    "jose.jwk": {"construct": _by_algorithm},
    "joserfc.jwk": _BY_CLASS,
    "authlib.jose": _BY_CLASS,
    "cryptography.hazmat.primitives.serialization": {"load_pem_private_key": lambda *_: "RSA"},
}


def install(module: ModuleType, patch: Patcher) -> None:
    """From the first replay on, patch the loaders of keys in `module`, which is one of `LOADERS`."""
    for name, need in LOADERS[module.__name__].items():
        patch.for_replay(functools.partial(_patch, module, name, need))


def _patch(module: ModuleType, name: str, need: Need, patch: Patcher) -> None:
    patch.wrap(module, name, functools.partial(_load, need), outside_runs=False)


def _load(need: Need, wrapped: Original, owner: Any, args: Any, kwargs: Any) -> Any:
    arguments = [*args, *kwargs.values()]
    key: Any = arguments[0] if arguments else None
    text = key.encode(errors="replace") if isinstance(key, str) else key
    is_placeholder = replaying() and isinstance(text, bytes) and PLACEHOLDER.fullmatch(text.strip())
    if not is_placeholder or not (kind := need(owner, arguments)):
        return wrapped(*args, **kwargs)
    with untracked():
        # PyJWT warns of a short secret. HMAC itself pads a key with zeros, so the signature is the same.
        new = text.ljust(64, b"\0") if kind == "HMAC" else _generated(kind)
    return wrapped(new, *args[1:], **kwargs) if args else wrapped(**kwargs | {next(iter(kwargs)): new})


@functools.cache
def _generated(kind: str) -> bytes:
    """Return as PEM a new private key: "RSA", "OKP" or one on the curve of that name."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

    key: rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey
    if kind == "RSA":
        key = rsa.generate_private_key(65537, 2048)
    elif kind == "OKP":
        key = ed25519.Ed25519PrivateKey.generate()
    else:
        key = ec.generate_private_key(getattr(ec, kind.upper())())
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
