"""Secrets in a text that is configuration from its first line on: YAML, TOML, INI, properties or `.env`.

Elsewhere `password = sunshine` may be source code, and is left alone. Here it can only be a setting.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_replay._redaction import places
from otel_replay._redaction.names import (
    credential,
    is_about_a_secret,
    is_password,
    is_random,
    is_secret_variable,
    is_stand_in,
)
from otel_replay._redaction.placeholder_text import PREFIX
from otel_replay._redaction.syntax import Found

_HEAD = 8192  # so much of a text decides what it is
_MAY_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s{0,200}+(?:[#;%-]|\[+[A-Za-z]|[\w.-]{1,80}+ {0,40}[:=]|export )"
)
# JSON that is laid out for people. The general rules find all there but a `webhook_key` and its like.
_WRITTEN_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\{\r?\n")
_KEY_MEMBER = re.compile(rb'"(\w{1,60}(?:_key|Key))": ?"([\w+/=-]{24,500}+)"')
_OUTER_LINE = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?+([^\s#;%].*)")
_CONFIG_LINE = re.compile(rb"\[.*\]|---|- |[\]}]|(?:export )?[\w.-]++ *+(?:=|:(?:\s|$))")
_CODE_LINE = re.compile(rb"(?:import|from|def|class|const|let|var|func|function|package) \w|@\w|[\w.]+\(")
_SETTING = re.compile(
    rb"""(?m)^(?:\xef\xbb\xbf)?(?P<indent>[ \t]*+(?:- +)?)(?:export )?"""
    # Kubernetes puts a variable's name and value on lines of their own.
    rb"""(?:name: ["']?(?=\w+["']?\s+value:))?["']?(?P<name>[\w.-]{1,80}+)["']?(?:\s++value(?=:))?"""
    rb"""[ \t]*+(?:=|:(?=\s))[ \t]*+(?:&\w+ +|!!str +)?"""
)
_TELLING = re.compile(r"(?i)pass|pwd|secret|key|token|salt|pepper|cred")
_SECTION = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*+\[++([\w .:\"'-]{1,200}+)\]++[ \t\r]*+(?:[#;].*)?$")
_OF_SECRETS = re.compile(
    rb"(?i)(?<![a-z])(?:(passwords)|(?:api)?keys|secrets|tokens|credentials|creds|auth)(?![\w-])"
)
_VALUE = re.compile(
    rb'''"""\s*+((?s:.){1,8000}?)\s*"""'''
    rb"""|'''\s*+((?s:.){1,8000}?)\s*'''"""
    rb"""|"((?:[^"\\\n]|\\.){0,8000}+)"|'((?:[^'\n]|''){0,8000}+)'"""
    rb"|((?:\S|[ \t]++(?![#;\s]|\Z)){0,8000}+)"
)
_BLOCK = re.compile(rb"[|>][+-]?")
_INNER_LINE = re.compile(rb"[ \t\r]*+(?:#.*)?\n(?P<indent>[ \t]*+)(?P<item>- )?(?P<text>.*)")
_WORD = re.compile(rb"""[^\s"',\[\]{}]++(?<!:)""")
# A reference, an expression or a switch.
_NO_VALUE = re.compile(
    rb"\$[{(]|\{[{%]|%\(|![\w!]+ |\*\w+\Z|~\Z|[a-z_.]+[(\[].*[)\]]\Z"
    rb"|(?i:yes|no|on|off|int|bool|bytes|\d{1,3})\Z"
)


def find(data: bytes) -> list[Found]:
    """Return the secrets in `data` if it is configuration, and else none."""
    if _WRITTEN_JSON.match(data):
        keys = (key for key in _KEY_MEMBER.finditer(data) if is_secret_variable(key[1].decode()))
        return [(*key.span(2), "key") for key in keys if is_random(key[2])]
    if not (_MAY_START.match(data) and _is_config(data[:_HEAD])):
        return []
    found: list[Found] = []
    sections, group = list(_SECTION.finditer(data))[::-1], None
    for setting in _SETTING.finditer(data):
        while sections and sections[-1].start() < setting.start():
            group = _OF_SECRETS.search(sections.pop()[1])
        if not (found and setting.start() < found[-1][1]):
            found += _secrets(data, setting, group)
    return found


def _is_config(head: bytes) -> bool:
    lines = _OUTER_LINE.findall(head)
    settings = [_CONFIG_LINE.match(line) is not None for line in lines]
    is_mostly = bool(lines) and settings[0] and 2 * sum(settings) > len(lines)
    return is_mostly and b"\0" not in head and not any(map(_CODE_LINE.match, lines))


def _secrets(data: bytes, setting: re.Match[bytes], group: re.Match[bytes] | None) -> Iterator[Found]:
    """Yield the secrets in the value of one setting, which may go on over further lines.

    `group` is the word that says so, if its section is one of secrets, as `[api_keys]` is.
    """
    name = setting["name"].decode()
    value = _VALUE.match(data, setting.end())
    assert value is not None and value.lastindex
    start, end = value.span(value.lastindex)
    named, is_bare = credential(name), value[5] is not None
    kind = named.kind if named else "key"
    if is_bare and (start == end or data[start] in b"[{#" or _BLOCK.fullmatch(value[0])):
        is_text = _BLOCK.fullmatch(value[0]) and named and named.sure
        if (
            is_text
            or group
            or name.lower().endswith(("keys", "secrets", "passwords", "tokens", "credentials"))
        ):
            yield from _inside(data, setting, kind, bool(is_text))
    elif _is_secret(name, data[start:end], group):
        yield start, end, kind
    else:
        for low, high, inner in places.in_setting(name, data[start:end]):
            yield start + low, start + high, inner


def _is_secret(name: str, value: bytes, group: re.Match[bytes] | None) -> bool:
    if value.startswith(PREFIX) or is_stand_in(value) or _NO_VALUE.match(value) or b"://" in value:
        return False
    if group and not is_about_a_secret(name) and (group[1] or is_random(value) or is_password(value)):
        return True
    if not _TELLING.search(name):
        return False
    named = credential(name)
    if named and (named.sure or (named.kind == "password" and len(name) > 4 and b"/" not in value)):
        # A translation has the label of a field, or a sentence about it.
        is_prose = b" " in value and (value[-1] in b".!?:" or named.kind[:6].encode() in value.lower())
        return not is_prose and value.lower() != named.kind.encode()
    if name.isupper() and name.endswith(("_KEY", "_TOKEN")) and is_secret_variable(name):
        return len(value) > 5 and b"/" not in value[:2] and b" " not in value
    last = re.split(r"[_.-]", name.lower())[-1]
    return (last in ("salt", "pepper") or name == "key" or is_secret_variable(name)) and is_random(value)


def _inside(data: bytes, setting: re.Match[bytes], kind: str, is_text: bool) -> Iterator[Found]:
    """Yield each line of a block of text, or the keys in a list or mapping of them."""
    end = data.find(b"\n", setting.end())
    spans = [] if is_text else [(setting.end(), len(data) if end < 0 else end)]
    depth = len(setting["indent"])
    while end >= 0 and (line := _INNER_LINE.match(data, end)):
        if line["text"].strip() and len(line["indent"]) + bool(line["item"]) <= depth:
            break
        spans.append((line.start("text"), line.start("text") + len(line["text"].rstrip())))
        end = line.end()
    named = credential(setting["name"].decode())
    is_of_passwords = not setting["name"].lower().endswith((b"keys", b"tokens"))
    for start, end in spans:
        if is_text:
            yield start, end, kind
            continue
        is_plain_list = named is not None and named.sure and not re.search(rb"[:=#]", data[start:end])
        label = data[start:end].partition(b":")[0].decode("latin-1")[:80] if b":" in data[start:end] else ""
        for word in _WORD.finditer(data, start, end):
            is_chosen = is_of_passwords and is_password(word[0]) and not is_about_a_secret(label)
            if (
                is_random(word[0])
                or is_chosen
                or (is_plain_list and not is_stand_in(word[0]) and word[0][0] not in b"$")
            ):
                yield *word.span(), kind
