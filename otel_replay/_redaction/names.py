"""Which names announce a credential, and which values are unlikely to be anything else."""

from __future__ import annotations

import itertools
import re
from functools import lru_cache
from typing import NamedTuple


class Credential(NamedTuple):
    """What a name says about its value: the kind of secret, and whether it is certain to be one."""

    kind: str
    sure: bool  # Whatever stands under this name is a secret. Otherwise the value has to look like one.


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SURE = re.compile(
    r"(password|passwd|passphrase|secret|secretstring"
    r"|(?:api|secret|secretaccess|private|signing|encryption|master|subscription|account|sharedaccess)key"
    r"|(?:access|refresh|auth|api|bearer|session|security|private|bot|vault)token)$"
)
_LIKELY = _set("token pwd pass auth authorization cookie credential credentials")
_SECRET_KEYS = _set("access auth app application client consumer license admin service session functions")
# Cursors, identifiers and a tokenizer's vocabulary are called tokens and keys too.
_HARMLESS = _set(
    "next page paging pagination continuation continue cursor sync delta resume start starting idempotency "
    "request change bos eos pad unk sep cls mask stop max per public publishable pub sort partition primary "
    "foreign cache hash range object model routing gpg row lock first last"
)
_VARIANTS = _set("confirm confirmation hash value prod production dev staging test old new plain plaintext")
_ABOUT_A_SECRET = _set(
    "file path dir url uri endpoint host name id arn type header env var length ttl timeout enabled required "
    "provider backend store manager region version method mode prefix command helper user username"
)
# A variable with one of these words may look random and be no secret.
_IDENTIFIERS = _set(
    "id ids uuid sha commit revision rev digest checksum version release build tag image model deployment "
    "engine name org organization project tenant workspace index bucket host hostname pod url uri endpoint "
    "base path dir file home pwd root folder arn channel public"
)
_SEASONING = _set("salt pepper pin passcode pw")


@lru_cache(maxsize=4096)
def credential(name: str) -> Credential | None:
    """What a field, column, header or option of this name holds, if it is a credential."""
    words = [word.lower() for word in _WORDS.findall(name)]
    while words and (words[-1].isdigit() or words[-1] in _VARIANTS):
        words.pop()
    if not words:
        return None
    if words[-1] == "passwords" or words[-2:] == ["api", "keys"]:
        words[-1] = words[-1][:-1]
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if sure := _SURE.search("".join(words[-3:])):
        return Credential(re.sub(r"(?<=.)(key|token|string)$", r"_\1", sure[1]), True)
    if before in _HARMLESS:
        return None
    if last == "token" and before == "id":
        return Credential("id_token", True)
    if last in _LIKELY:
        return Credential("password" if last in ("pwd", "pass") else last, False)
    if last == "key" and before in _SECRET_KEYS:
        return Credential("key", False)
    return None


def is_secret_name(name: str) -> bool:
    """Whether a field or column of this name holds a credential, whatever its value."""
    found = credential(name)
    return found is not None and found.sure


@lru_cache(maxsize=4096)
def is_secret_variable(name: str) -> bool:
    """The same for an environment variable, where a bare `_KEY` or `_TOKEN` is a credential too."""
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words or name in ("PWD", "OLDPWD") or words[-1] in _ABOUT_A_SECRET:
        return False
    if credential(name) or any(is_secret_name("_".join(words[:end])) for end in range(1, len(words))):
        return True
    return any(
        word in ("key", "keys", "token", "pat") and before not in _HARMLESS
        for before, word in itertools.pairwise(words)
    )


@lru_cache(maxsize=1024)
def header(name: str) -> Credential | None:
    """In a header's name, `token` and `key` leave less doubt than in a field's."""
    named = credential(name.replace("csrftoken", "token"))  # a server gives X-CSRFToken in lower case
    if "limit" in name.lower() or name.lower().startswith("access-control-"):
        return None
    if named is None:
        secret = (
            name.lower().endswith("-key") and is_secret_variable(name) and "websocket" not in name.lower()
        )
        return Credential("key", False) if secret else None
    return named._replace(sure=True)


def option(name: str) -> Credential | None:
    """The same for an option on a command line."""
    if name.startswith(("--no-", "--ask-", "--show-", "--with-", "--use-")) or not re.fullmatch(
        r"[\w.-]+", name
    ):
        return None
    named = credential(name)
    if named is not None:
        return named._replace(sure=named.sure or named.kind in ("token", "password"))
    return Credential("key", False) if name.lower().endswith("key") else None


_DIGIT = re.compile(rb"\d")
_LETTER = re.compile(rb"[A-Za-z]")
_SYMBOL = re.compile(rb"[!#$%&*+=?@^~].")
_CASE_CHANGE = re.compile(rb"[a-z][A-Z]")
_OPAQUE = re.compile(rb"(?!0x)[\w.~+/=%:|\\-]{16,}")
_RUN = re.compile(rb"[A-Za-z0-9]{8,}")
_PASS_NAME = re.compile(r"(?i)(?:^|[_.-]|ssh|require|db|pg|sql|user|admin|root|smtp|mail|ftp|key|store)pass$")
_PASSWORD = re.compile(
    rb"(?![$%{/.~-]|__REDACTED_|.*(?:://|@[\w-]+\.[a-z]|\.[a-z]{2,4}\Z)|\d{4}-\d\d-)(?=.*[A-Za-z])"
    rb"(?:(?=.*\d)(?:(?=.*[A-Z])(?=.*[a-z])|(?=.*[!#$%&*+?@^~])|(?=[a-z\d]+\Z))|(?=.*\w[!#$%&*@^]\w))"
    rb"[^\s()\[\]{}]{7,200}"
)
_STAND_IN = re.compile(
    rb"(?i:true|false|null|none|nil|undefined|\[?(?:redacted|filtered|hidden)\]?)|[*xX.\s-]*"
    rb"|<[\w -]+>|\$?\{+ ?[\w.:\[\]-]* ?\}+|\$[A-Z_]+|%[sr]|%\(\w+\)s"
    rb"|str|string\??|(?i:your[ _-][a-z _-]+)|[A-Za-z_-]{0,8}\.\.\."
    rb"|(?:[A-Z]+_)+(?:KEY|TOKEN|SECRET|PASSWORD)"  # The name of the variable that holds it.
)


def is_stand_in(value: bytes) -> bool:
    """An empty, masked or template value, such as `****` or `${PASSWORD}`."""
    return len(value) < 100 and _STAND_IN.fullmatch(value) is not None


def is_distinctive(value: bytes) -> bool:
    """Whether `value` can be removed wherever it stands. `postgres` and `1234` are also ordinary text."""
    if len(value) < 7 or len(set(value)) < 4:
        return False
    if len(value) >= 14:
        return True
    if not _LETTER.search(value):
        return False
    return bool(_DIGIT.search(value) or _SYMBOL.search(value)) or len(_CASE_CHANGE.findall(value)) > 2


def is_random(value: bytes) -> bool:
    """Whether `value` looks generated: no word, slug, identifier or number."""
    if not _OPAQUE.fullmatch(value):
        return False
    return any(
        not run.isdigit() and (_DIGIT.search(run) or len(_CASE_CHANGE.findall(run)) > 4)
        for run in _RUN.findall(value)
    )


def is_password(value: bytes) -> bool:
    """Whether `value` looks like a password that a person chose: no word, path, address or identifier."""
    return _PASSWORD.fullmatch(value) is not None and not is_stand_in(value)


def is_pass_name(name: str) -> bool:
    """Whether a name ends in a `pass` that may be short for password, as `SSHPASS` does."""
    return _PASS_NAME.search(name) is not None


def is_about_a_secret(name: str) -> bool:
    """Whether a field beside secrets holds something else, such as an id, a host or a user."""
    last = (_WORDS.findall(name) or [""])[-1].lower()
    return last in _ABOUT_A_SECRET or last in _IDENTIFIERS or last in ("port", "at", "email", "database")


def holds_secret(name: str, value: bytes) -> bool:
    """Whether the whole value of a variable is to be kept off a tape.

    `ACCESS_TOKEN_EXPIRE_MINUTES=30` is only named after a secret.
    """
    if is_stand_in(value):
        return False
    words = [word.lower() for word in _WORDS.findall(name)] or [""]
    if is_secret_variable(name):
        is_about = credential(name) is None and words[-1] not in ("key", "keys", "token", "pat", *_SEASONING)
        return not (is_about and len(value) < 7 and value.isdigit())
    if words[-1] in ("secrets", "creds", "tokens"):  # MAX_TOKENS is a number
        return any(is_random(word) or is_password(word) for word in re.split(rb'[\s,:"]', value))
    return words[-1] in _SEASONING or is_pass_name(name)


def may_be_secret(name: str, value: bytes) -> bool:
    """Whether a variable's value looks generated, and its name does not say that it is an id or the like."""
    words = (word.lower() for word in _WORDS.findall(name))
    return (
        is_random(value)
        and b":/" not in value
        and not value.startswith(b"/")
        and _IDENTIFIERS.isdisjoint(words)
    )
