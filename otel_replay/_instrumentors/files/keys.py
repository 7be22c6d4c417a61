"""Files of keys and credentials, which no tape holds. It has only their shape, with placeholders."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from otel_replay._redaction import placeholder

# For a path with "/" put before it. One set of first characters lets a search skip all others quickly.
_PLACES = re.compile(
    r"""(?ix) [/._-] (?:
    (?<=/) (?:
        (?:\.ssh|\.aws|\.azure|\.kube|\.docker|\.gnupg|\.oci|gcloud|\.?secrets?|\.?credentials|serviceaccount)/
            (?![^/]*\.(?:py|md|js|ts|go)$)
        | (?<!^/) (?:etc/(?:g?shadow|ssh/|ssl/private/) | gh/hosts\.yml$)
        | (?:[._]netrc|\.pgpass|\.my\.cnf|\.npmrc|\.pypirc|\.htpasswd|\.git-credentials|\.boto|\.s3cfg
            |\.dockercfg|kubeconfig[^/]*|id_(?:rsa|dsa|ecdsa|ed25519)[^/.]*|auth\.json)$
        | (?:client_secret|service[-_]?account)[^/]*\.json$ )
    | (?<=\.) (?:pem|key|p8|p12|pfx|jks|keystore|keytab|kdbx|ppk|gpg|crt|cer|der|secret|token|tfvars|tfstate)$
    | (?:keys?|api_?keys?|token|secrets?|credentials?|creds|passwords?|passwd|service[-_]?account
        |passphrase|(?:vault|become|db|ssh|sudo|admin|root|smtp)[-_]?pass|(?<=\.)pass)
        (?:\.(?:txt|json|ya?ml|toml|ini|cfg|conf|pickle))?$ )
    """
)
_VARIABLES = re.compile(r"\.env(?:(?<![^/]\.env)(?:rc|\.(?!example$|sample$|template$)[^/]*))?$")
_CONTENTS = re.compile(
    rb"\A\s*(?:-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File-|AGE-SECRET-KEY-1)"
    rb'|\A\s*\{.{0,4000}?"(?:type"\s*:\s*"(?:service_account|authorized_user|external_account)"|auths"\s*:)'
    rb"|\A(?:apiVersion: v1|clusters:)\s.{0,20000}?\n\s+(?:client-key-data|token): ",
    re.DOTALL,
)
_LABEL = r"[A-Za-z_][A-Za-z_.-]{0,39}\d{0,2}"  # too plain to be a secret itself
_SECTION_OR_SETTING = re.compile(rf"(\[{_LABEL}\]|\s*{_LABEL}:)\s*|(\s*{_LABEL}(?: ?= ?|: ))([\"']?)[^=].*")
_HIDDEN = placeholder("key file")
_LONGEST = 64 << 10


def is_key_file(path: str, head: bytes) -> bool:
    """Tell by its place, its name and its first bytes whether a file holds credentials."""
    return bool(_PLACES.search(f"/{path}") or holds_variables(path) or _CONTENTS.match(head))


def holds_variables(path: str) -> bool:
    """Tell whether a file is a `.env`. The variables that a program takes from it are recorded as such."""
    return bool(_VARIABLES.search(path))


def shape(path: str, content: bytes) -> bytes:
    """Return what a replay reads in the place of a key file: its fields' names, and none of their values."""
    if holds_variables(path) or not content.strip():
        return b""
    with suppress(ValueError, RecursionError):
        text = content[:_LONGEST].decode()
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError):
                return json.dumps(_blank(json.loads(text))).encode()
        lines = [] if "-----BEGIN" in text else map(_SECTION_OR_SETTING.fullmatch, text.splitlines())
        kept = [line[1] or f"{line[2]}{line[3]}{_HIDDEN}{line[3]}" for line in lines if line]
        if kept and (
            len(kept) > 1 or re.search(r"(?i)key|token|secret|password|^\S+ = ", kept[0].replace(_HIDDEN, ""))
        ):
            return "".join(f"{line}\n" for line in kept).encode()
    return _HIDDEN.encode() + b"\n" * content.endswith(b"\n")


def _blank(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _blank(item) for name, item in value.items() if re.fullmatch(_LABEL, name)}
    if isinstance(value, list):
        return list(map(_blank, value))
    return _HIDDEN if isinstance(value, str) else value and type(value)(1)
