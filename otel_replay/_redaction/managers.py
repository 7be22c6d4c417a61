"""What secret managers return. The reply keeps its structure, so that a client can still parse it."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from otel_replay._redaction.fields import ADDRESS_FIELDS
from otel_replay._redaction.names import credential
from otel_replay._redaction.syntax import encode

Learn = Callable[[bytes, str], bytes]

_TARGET = re.compile(
    r"(?P<azure>\.vault\.(?:azure|usgovcloudapi)\.\w+(?::\d+)?/+secrets/)"
    r"|(?P<google>/secrets/[^/]+/versions/[^/]+(?::|%3A)access)"
    r"|(?P<kubernetes>/api/v1/(?:namespaces/[^/]+/)?secrets\b)"
)
_AWS_TARGETS = ("secretsmanager.", "AmazonSSM.GetParameter", "TrentService.")
HEADERS = {"x-amz-target": "aws", "x-vault-token": "vault", "x-vault-request": "vault"}


def manager(target: str, headers: Iterable[tuple[str, str]], body: bytes) -> str | None:
    """Which secret manager answered the request `METHOD host/path`, if one did."""
    if "secrets" in target and (match := _TARGET.search(target)):
        return match.lastgroup
    if body.find(b'"lease_duration"', 0, 300) >= 0 and "/v1/" in target:
        return "vault"
    for name, value in headers:
        found = HEADERS.get(name.lower())
        if found and (found != "aws" or value.startswith(_AWS_TARGETS)):
            return found
    return None


def redacted(name: str, body: bytes, learn: Learn) -> bytes:
    """Return the answer of the secret manager `name` without its secrets, each given to `learn`."""
    try:
        reply, original = json.loads(body), json.loads(body)
    except ValueError:
        # Cut short, so there is no telling which part is the secret.
        return learn(body, "withheld") if body.lstrip().startswith(b"{") else body
    if name == "vault" and isinstance(reply, dict):
        _vault(reply, learn)
    else:
        _walk(name, reply, learn)
    return body if reply == original else json.dumps(reply, separators=(",", ":")).encode()


def _vault(reply: dict[str, Any], learn: Learn) -> None:
    """Hide the tokens and the secret data in an answer of Vault, in place."""
    for part, key in (("auth", "client_token"), ("wrap_info", "token")):
        if isinstance(reply.get(part), dict) and key in reply[part]:
            reply[part][key] = _hidden(reply[part][key], "vault_token", learn)
    data = reply.get("data")
    if isinstance(data, dict) and "data" in data and "metadata" in data:  # Version 2 of the KV engine.
        data["data"] = _hidden(data["data"], "", learn)
    elif isinstance(data, dict) and set(data) != {"keys"}:  # A listing holds only names.
        reply["data"] = _hidden(data, "", learn)


def _walk(name: str, node: Any, learn: Learn) -> None:
    """Hide, in place, the fields in which the manager `name` returns secrets."""
    if isinstance(node, dict):
        for key, value in node.items():
            where = name, key
            secure = where == ("aws", "Value") and node.get("Type") == "SecureString"
            if isinstance(value, str) and (secure or where in (("aws", "SecretString"), ("azure", "value"))):
                node[key] = _hidden(value, "", learn)
            elif where in (("aws", "SecretBinary"), ("aws", "Plaintext"), ("google", "data")):
                node[key] = _hidden_base64(value, learn)
            elif where == ("kubernetes", "data") and isinstance(value, dict):
                node[key] = {item: _hidden_base64(secret, learn) for item, secret in value.items()}
            elif name == "kubernetes" and key.endswith("/last-applied-configuration"):
                node[key] = "{}"  # kubectl keeps a second copy of the secret there.
            else:
                _walk(name, value, learn)
        if name == "google" and "dataCrc32c" in node and "data" in node:
            node["dataCrc32c"] = str(_crc32c(base64.b64decode(node["data"])))
    elif isinstance(node, list):
        for item in node:
            _walk(name, item, learn)


def _hidden(value: Any, key: str, learn: Learn) -> Any:
    """Return `value` with every string in it replaced, except in fields that hold an address."""
    if isinstance(value, dict):
        return {k: v if k.lower() in ADDRESS_FIELDS else _hidden(v, k, learn) for k, v in value.items()}
    if isinstance(value, list):
        return [_hidden(item, key, learn) for item in value]
    if not isinstance(value, str) or not value:
        return value
    if value.lstrip().startswith("{"):
        try:
            return json.dumps(_hidden(json.loads(value), key, learn))
        except ValueError:
            pass
    named = credential(key)
    return learn(encode(value), named.kind if named else "secret").decode()


def _hidden_base64(value: Any, learn: Learn) -> Any:
    """Do as `_hidden` does to what `value` encodes, and return that as base64."""
    try:
        secret = base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        return _hidden(value, "", learn)
    try:
        hidden = encode(_hidden(secret.decode(), "", learn))
    except UnicodeDecodeError:
        hidden = learn(secret, "secret")
    return base64.b64encode(hidden).decode()


def _crc32c(data: bytes) -> int:
    """Google's samples check this sum. The standard library has only the other CRC-32."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
