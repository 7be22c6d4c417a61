"""Secrets that can be told by their own shape. Each finder looks at one place that the prefilter chose."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache, partial

from otel_replay._redaction.names import is_distinctive, is_random, is_stand_in
from otel_replay._redaction.syntax import Found, starts_word

Finder = Callable[[bytes, int], Iterable[Found]]

# Kind, prefixes, and what follows the prefix.
_TOKENS = [
    ("api_key", "sk- sk_ gsk_ xai- pplx- tvly- nvapi- pcsk_ lsv2_ r8_", r"[\w-]{20,300}+"),
    ("api_key", "rk_live_ rk_test_ whsec_", r"\w{20,300}+"),
    ("google_api_key", "AIza", r"[\w-]{35}"),
    ("google_token", "ya29. GOCSPX-", r"[\w.-]{20,4000}(?<!\.)"),
    ("aws_access_key_id", "AKIA ASIA", r"[A-Z0-9]{16}(?![+=]|/[A-Za-z+/])"),
    ("bedrock_api_key", "ABSKQmVkcm9ja bedrock-api-key-", r"[A-Za-z0-9+/]{40,4000}+=*"),
    ("github_token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{30,255}+"),
    ("gitlab_token", "glpat-", r"[\w.-]{20,300}(?<!\.)"),
    ("slack_token", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", r"[\w-]{20,300}+"),
    ("hugging_face_token", "hf_", r"[A-Za-z0-9]{30,64}+"),
    ("package_token", "npm_", r"[A-Za-z0-9]{36}"),
    ("package_token", "pypi-AgE", r"[\w-]{50,1000}+"),
    ("vault_token", "hvs. hvb.", r"[\w-]{24,1000}+"),
    ("sendgrid_key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("access_token", "shpat_ dop_v1_ glsa_ sntrys_ lin_api_", r"\w{32,300}+"),
    ("jwt", "eyJ", r"[\w-]{8,4000}+\.eyJ[\w-]{4,16000}+\.[\w-]{8,2000}+"),
]
# An encrypted JWT, which has five parts, or one whose signature may be short or missing.
_OTHER_TOKEN = (
    rb"eyJ[\w-]{8,4000}+\.(?:[\w-]{0,2000}+\.[\w-]{16,32}+\.[\w-]{2,16000}+\.[\w-]{16,100}+"
    rb"|ey[\w-]{5,16000}+\.[\w-]{0,2000}+)"
)
_CAPITALS = range(ord("A"), ord("Z") + 1)
_GAP = rb"(?:\s|\\+[nr])"
_PRIVATE_KEY = (
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rb"(?:%b{1,40}+(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]{1,80}+){0,4}+%b{0,80}+"
    rb"(?:[A-Za-z0-9+/=]|\\+/){20}"
    # Up to the END line, or as far as full lines go in a key that was cut short.
    rb"(?:(?:[A-Za-z0-9+/=]++|\\+/|%b)*+-----END [A-Z0-9 ]{0,30}-----"
    rb"|(?:[A-Za-z0-9+/=]++|\\+/|%b++(?=[A-Za-z0-9+/=]{16}))*+)"
) % ((_GAP,) * 4)
_URL_PASSWORD = (
    rb':(?:\\*/){2}[^\s/:?#"\\<>]{0,200}+:((?:[^\s/"\\<>]|\\++u(?!00[0-7])\w{4}){1,2000})@(?=[\w\[/.%-])'
)
_URL_TOKEN = rb"://([\w-]{32,200}+)@\w"
_PRIVATE_MEMBER = rb'(\\*+")(?:d|p|q|dp|dq|qi|k)\1: ?\1([\w-]{16,2000}+)'
_LONGEST_WEB_KEY = 4000
_WEBHOOK = rb"(?:hooks\.slack\.com/services/\w+/\w+/|discord\.com/api/webhooks/\d+/)([\w-]{20,100})"
_SCHEME = rb"(?i:bearer) ((?:[\w.~+/|-]|\\+/){8,16000}(?<!\.)=*)"
# Clients quote a header's value that they refuse, which is mostly a key with a newline left on it.
_REFUSED_HEADER = rb"""header value:? b?\\*+["'](?:\s|\\+[nrt])*+(?:[A-Za-z]+ )?([^\s"'\\]{1,8000}+)"""
_USER_OPTION = (
    rb"""-(?:u|-user)(?:\\*+["'], ?| |=)(?:\\*+["'])?[^\s:/"'\\]{1,200}+:(?!/)([^\s"'\\]{1,2000}+)"""
)

# Few programs ever meet most of these, so each is compiled when it is first needed.
_compiled = cache(re.compile)


def _token(kind: str, pattern: bytes, data: bytes, at: int) -> Iterable[Found]:
    if starts_word(data, at) and (match := _compiled(pattern).match(data, at)) and not _in_base64(data, at):
        slug = kind == "api_key" and data[at - 1 : at] == b"/" and match[0].islower()
        if is_random(match[0]) if slug else _is_no_phrase(match[1]):
            return [(at, match.end(), kind)]
    return ()


def _other_token(data: bytes, at: int) -> Iterable[Found]:
    """Find a JWT that is encrypted, unsigned or otherwise unusual."""
    match = _compiled(_OTHER_TOKEN).match(data, at) if starts_word(data, at) else None
    return [(at, match.end(), "jwt")] if match else ()


def _in_base64(data: bytes, at: int) -> bool:
    """`+` and `/` end a word in a URL, but not in an image or a signature."""
    before = data[max(at - 96, 0) : at]
    if not _compiled(rb"[A-Za-z0-9+/]{95}[+/]").fullmatch(before):
        return False
    capitals = sum(map(before.count, _CAPITALS))
    return capitals >= 16 and before.count(b"/") + before.count(b"+") <= 16


def _is_no_phrase(rest: bytes) -> bool:
    """Tell a key from `sk-learn-compatible-estimators` and from `sk-xxxxxxxxxxxxxxxxxxxxxxxx`."""
    words = re.split(rb"[-_.]", rest)
    if max(map(len, words)) >= 16:
        return not is_stand_in(max(words, key=len))
    return is_random(rest) or any(len(word) >= 8 and word.isdigit() for word in words)


def _private_key(data: bytes, at: int) -> Iterable[Found]:
    match = _compiled(_PRIVATE_KEY).match(data, at)
    return [(at, match.end(), "private_key")] if match else ()


def _url_password(data: bytes, at: int) -> Iterable[Found]:
    match = _compiled(_URL_PASSWORD).match(data, at)
    if not match or is_stand_in(match[1]) or re.match(rb"\d+[?#,]", match[1]):  # That is a port.
        return ()
    return [(*match.span(1), "password")]


def _url_token(data: bytes, at: int) -> Iterable[Found]:
    match = _compiled(_URL_TOKEN).match(data, at)
    return [(*match.span(1), "token")] if match and is_random(match[1]) else ()


def _web_key(data: bytes, at: int) -> Iterable[Found]:
    """Find the private members of the JSON Web Key whose `kty` is at `at`."""
    start = data.rfind(b"{", max(0, at - _LONGEST_WEB_KEY), at)
    end = data.find(b"}", at, at + _LONGEST_WEB_KEY)
    if min(start, end) < 0 or not starts_word(data, at):
        return ()
    return [
        (*found.span(2), "private_key") for found in _compiled(_PRIVATE_MEMBER).finditer(data, start, end)
    ]


def _webhook(data: bytes, at: int) -> Iterable[Found]:
    match = _compiled(_WEBHOOK).match(data, at)
    return [(*match.span(1), "webhook")] if match else ()


def _bearer(data: bytes, at: int) -> Iterable[Found]:
    match = _compiled(_SCHEME).match(data, at)
    if match and starts_word(data, at) and is_random(match[1]):
        return [(*match.span(1), "authorization")]
    return ()


def _after(kind: str, pattern: bytes, data: bytes, at: int) -> Iterable[Found]:
    """Return the value that follows some fixed words, if it is no ordinary word or number."""
    match = _compiled(pattern).match(data, at)
    if match and starts_word(data, at) and is_distinctive(match[1]) and not is_stand_in(match[1]):
        return [(*match.span(1), kind)]
    return ()


FINDERS: dict[bytes, Finder] = {
    b"-----BEGIN ": _private_key,
    b"://": _url_password,
    b":\\/\\/": _url_password,
    b"hooks.slack.com/": _webhook,
    b"discord.com/api/": _webhook,
    b"bearer ": _bearer,
    b"header value": partial(_after, "header", _REFUSED_HEADER),
    **dict.fromkeys((b"-u ", b"--user "), partial(_after, "password", _USER_OPTION)),
    **{
        prefix.encode(): partial(_token, kind, rf"{re.escape(prefix)}({rest})(?![\w-])".encode())
        for kind, prefixes, rest in _TOKENS
        for prefix in prefixes.split()
    },
}
NEWER_FINDERS: dict[bytes, Finder] = {b"eyJ": _other_token, b"://": _url_token, b'kty"': _web_key}
