"""Secrets that are told by where they stand: in a webhook, a login, a cookie jar or a tool's result.

Tapes of formats 1 and 2 were written without these rules.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, lru_cache

from otel_replay._redaction.names import (
    credential,
    is_about_a_secret,
    is_pass_name,
    is_password,
    is_random,
    is_secret_name,
    is_stand_in,
)
from otel_replay._redaction.shapes import Finder
from otel_replay._redaction.syntax import CONTENT, Found, name_around

_compiled = cache(re.compile)  # few programs meet any of these

_HOST_AND_PATH = rb"[\w-]\.\w{1,20}(?::\d+)?(?:/[\w@.-]{1,100}){0,6}/(?i:web|incomingweb|incoming-)?\Z"
_HOOK = rb"(?i:hooks?)(?:b2|(\.[\w.-]{4,100}))?(/[\w@./-]{16,500})"
_SEGMENT = rb"(?<=/)[\w@-]{16,}+(?!\.\w)"
_BOT_TOKEN = rb"(?<=\d{6})(?::|%3[Aa])(AA[\w-]{30,40}+)(?![\w-])"
_APP_ID = rb"(?<=[?&;6])(?i:appid)=([\w-]{16,100}+)"
_ASSIGNED = (
    rb"""(?:\\*+["'])?(?: ?[:=] ?(?:\\*+["'])?| -p ?(?:\\*+["'])?)"""
    rb"""([^\s"'\\,;&()\[\]{}<>]{7,200}+)(?![(\[])"""
)
_DIRECTIVE = rb"""[ \t]++(?:\\*+")?([^\s"'\\()]{4,200}+)(?:\\*+")?[ \t]*+(?:\Z|[\r\n"]|\\+[rn])"""
_LINE_START = rb'(?:\A|\n|\\n|")[ \t]*\Z'
_COOKIE_VALUE = rb"""(\\*+["'])value\1: ?\1([^\s"'\\]{8,8000}+)"""
_JAR_LINE = rb"""(\t|\\+t)(?:TRUE|FALSE)\1\d*+\1[^\s\\]++\1([^\s\\]{8,8000}+)(?<![",\]}])"""
_LONGEST_COOKIE = 8500
_LONGEST_JAR = 1 << 20

_CONNECTION = rb"[\w.-]{1,100}+[:/](?!/)(\S{1,200})@(?!sha256:)[\w(\[/]"
_PAIR = rb"""([\w.@-]{1,100}+)["']?: ?["']?([^\s"',]{7,200}+)"""
_STRING = rb'"(%b)"(:(?:"(%b)")?)?' % (CONTENT, CONTENT)  # an item, or a member's name and its text
_VALUE_FIELDS = (b"value", b"key", b"data", b"result")
_GETTER = r"(?i)(?:^|[._ ])(?:get|read|fetch|load|lookup|retrieve|generate)[^.]*$"
_LONGEST_RESULT = 20_000


def _webhook(data: bytes, at: int) -> Iterable[Found]:
    """Find the generated parts of a webhook's address, which is all that a sender needs."""
    if not (hook := _compiled(_HOOK).match(data, at)):
        return ()
    before = rb"(?:(?<![\w/-])|//)(?:web)?\Z" if hook[1] else _HOST_AND_PATH
    return _segments(data, *hook.span(2)) if _compiled(before).search(data, max(0, at - 300), at) else ()


def _segments(data: bytes, start: int, end: int) -> list[Found]:
    segments = _compiled(_SEGMENT).finditer(data, start, end)
    return [(*each.span(), "webhook") for each in segments if is_random(each[0].replace(b"@", b"-"))]


def _bot_token(data: bytes, at: int) -> Iterable[Found]:
    """Find the secret half of a Telegram bot's token."""
    match = _compiled(_BOT_TOKEN).match(data, at)
    return [(*match.span(1), "bot_token")] if match else ()


def _app_id(data: bytes, at: int) -> Iterable[Found]:
    """Find a query's `appid`, which is the key of OpenWeather and of Wolfram Alpha."""
    match = _compiled(_APP_ID).match(data, at)
    return [(*match.span(1), "key")] if match and is_random(match[1]) else ()


def _password(data: bytes, at: int) -> Iterable[Found]:
    """Find what follows `pass:` or `sshpass -p`, or `requirepass` and its like on their own line."""
    start, end = name_around(data, at)
    name = data[start:end].decode("latin-1")
    is_pass = is_pass_name(name)
    match = _compiled(_ASSIGNED).match(data, end) if is_pass else None
    is_certain = name in ("requirepass", "masterauth")
    if not match and (is_pass or is_certain or is_secret_name(name)):
        is_first = _compiled(_LINE_START).search(data, max(0, start - 40), start)
        match = is_first and _compiled(_DIRECTIVE).match(data, end)
    if match and not is_stand_in(match[1]) and (is_certain or is_password(match[1])):
        return [(*match.span(1), "password")]
    return ()


def _driver_login(data: bytes, at: int) -> Iterable[Found]:
    """Find the password in `app:...@tcp(db)/shop`, or in the address of Oracle's driver for Java."""
    if data[at] == ord("@"):
        match = _compiled(rb"""\w:([^\s"'\\:]{1,200})\Z""").search(data, max(0, at - 202), at)
    else:
        match = _compiled(rb""":thin:\w+/([^\s"'\\]{1,200})@""").match(data, at)
    return [(*match.span(1), "password")] if match and not is_stand_in(match[1]) else ()


def _browser_cookie(data: bytes, at: int) -> Iterable[Found]:
    """Find the value of a cookie as browsers and their drivers save it, which has a field `httpOnly`."""
    if data[at - 1 : at] not in (b'"', b"'"):
        return ()
    start = data.rfind(b"{", max(0, at - _LONGEST_COOKIE), at)
    end = data.find(b"}", at, at + _LONGEST_COOKIE)
    value = _compiled(_COOKIE_VALUE).search(data, start, end) if min(start, end) >= 0 else None
    return [(*value.span(2), "cookie")] if value and not is_stand_in(value[2]) else ()


def _cookie_jar(data: bytes, at: int) -> Iterable[Found]:
    """Find the values in the file of cookies, as curl writes it, whose heading is at `at`."""
    end = data.find(b"HTTP Cookie File", at + 1, at + _LONGEST_JAR)
    lines = _compiled(_JAR_LINE).finditer(data, at, at + _LONGEST_JAR if end < 0 else end)
    return [(*line.span(2), "cookie") for line in lines]


FINDERS: dict[bytes, Finder] = {
    **dict.fromkeys((b"hook/", b"hooks/", b"hook.", b"hooks.", b"hookb2/", b"hooks.slack.com/"), _webhook),
    **dict.fromkeys((b":AA", b"%3AAA"), _bot_token),
    b"appid=": _app_id,
    **dict.fromkeys((b"pass ", b"_pass ", b"passw", b"auth "), _password),
    **dict.fromkeys((b"@tcp(", b"@unix(", b":thin:"), _driver_login),
    b'httpOnly"': _browser_cookie,
    b"HTTP Cookie File": _cookie_jar,
}


def in_setting(name: str, value: bytes) -> list[Found]:
    """Return the secrets inside the value of a variable or a setting, where its name says what that is."""
    if b"://" in value:
        return _segments(value, 0, len(value)) if re.search(r"(?i)hook|(?<![a-z])rpc", name) else []
    if re.search(r"(?i)dsn|conn|db|database|sql|oracle|ur[li]|login", name):
        login = _compiled(_CONNECTION).match(value)
        if login and not value.startswith(b"mailto:") and not is_stand_in(login[1]):
            return [(*login.span(1), "password")]
    if not re.search(r"(?i)auth(?!or)|cred(?!it)|login|user|account|admin", name):
        return []
    pairs = _compiled(_PAIR).finditer(value)
    return [
        (*pair.span(2), "password")
        for pair in pairs
        if is_password(pair[2]) and not is_about_a_secret(pair[1].decode())
    ]


def in_result(tool: str, arguments: bytes, result: bytes) -> list[Found]:
    """Return the secrets in the JSON result of a tool that is named after one, or is asked for one."""
    if len(result) > _LONGEST_RESULT:
        return []
    kind, is_certain = _gives(tool)
    if not kind and is_certain and len(arguments) < 300 and result.startswith(b'"'):
        asked = (each.decode() for each in _compiled(rb'"([\w./-]{6,80})"(?!:)').findall(arguments))
        kind, is_certain = "secret" * any(map(is_secret_name, asked)), False
    if not kind:
        return []
    found = []
    for string in _compiled(_STRING).finditer(result):
        if string[2] and not (string[3] and string[1].lower() in _VALUE_FIELDS):
            continue  # other members go by their own names
        value = string[group := 3 if string[2] else 1]
        if b" " in value or value.startswith(b"0x") or is_stand_in(value):
            continue
        is_generated = is_random(value) and b":/" not in value
        if is_generated or is_password(value) or (is_certain and string[0] == result):
            found.append((*string.span(group), kind))
    return found


@lru_cache(maxsize=1024)
def _gives(tool: str) -> tuple[str, bool]:
    """Return the kind of secret that a tool is named after, and whether any word that it returns is one.

    For a tool with no such name, the second says whether it looks things up.
    """
    is_getter, subject = re.search(_GETTER, tool) is not None, re.sub(r"_(?:for|by|from|of)_.*", "", tool)
    named = credential(subject.replace("secrets", "secret") if is_getter else subject)
    return (named.kind, named.sure and is_getter) if named else ("", is_getter)
