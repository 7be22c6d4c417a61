"""Secrets that are told by the name in front of them, in JSON, reprs, forms, headers, XML and config files.

JSON is often nested in JSON strings, so nothing here assumes a depth: the backslashes before a value's
opening quote say how deep it lies, and so which quote closes it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from otel_replay._redaction.names import (
    Credential,
    credential,
    is_about_a_secret,
    is_distinctive,
    is_password,
    is_random,
    is_secret_variable,
    is_stand_in,
    option,
)
from otel_replay._redaction.syntax import TYPED, Found, closing_quote, name_around

# A trailing space stands for any character that can end a name.
STEMS = [
    *(b"passw", b"passphrase", b"secret", b"api_key", b"apikey", b"credential"),
    *(b"key ", b"token ", b"pwd ", b"_pass ", b"auth ", b"authorization ", b"cookie "),
    *(b"sig ", b"signature ", b"?code ", b"&code "),
]
# The stems of names under which `in_mapping` looks.
PLURALS = [b"api_key", b"apikey", b"passw", b"secret", b"credential"]
# What a structured secret says about where it is used. Programs parse these, so they stay.
ADDRESS_FIELDS = frozenset({"host", "port", "engine", "dbname", "database", "region", "type"})

_SPACE = rb"(?:\s|\\+[nrt]){0,80}+"
_ASSIGNMENT = re.compile(
    rb"""(?:(?P<closed>\\*+["'])\]?)?(?P<sign> {0,40}+(?:=>|:=|: ?str ?=|:|=(?!=))[ \t]{0,40}+| is:? | )"""
    rb"""(?:%b(?:b|SecretStr\()?(?P<quote>\\*+["']))?""" % _SPACE
)
# {"name": "DB_PASSWORD", "value": "..."} and <input name="password" value="...">
_PAIRED = re.compile(
    rb"""\\*+["'],?%b(?:\\*+["'])?(?:[vV]alue|ParameterValue)(?:\\*+["'])? ?[:=] ?(?P<quote>\\*+["'])"""
    % _SPACE
)
_ITEM = rb"""(?:%b(?:null|None|NaN|nan),)*+%b(\\*+["'])""" % (_SPACE, _SPACE)
# The codec puts an object around a tuple, a set or a data frame's column.
_FIRST_ITEM = re.compile(rb'(?:\{"(?:~!|dtype)":"[^"]{0,40}","(?:value|data)":)?\[' + _ITEM)
_NEXT_ITEM = re.compile(b"," + _ITEM)
_NEXT_IN_LIST = re.compile(rb"""(\\*+["']), ?\1(?!-)""")
_ELEMENT = re.compile(rb'>([^<>"\n]{1,8000}+)</')
_FORM_PART = re.compile(rb'\\*+"(?:\r\n|\\+r\\+n){2}([^\r\n]{1,1000}?)(?:\r\n|\\+r\\+n)--')
_MEMBER = re.compile(rb'([\w.-]{0,64}+)\\*+" ?: ?(\\*+")')
_ESCAPED = rb"\\++(?:/|u(?!00[0-7])[0-9a-fA-F]{4})"  # How JSON may spell a slash, and what is not ASCII.
_BARE = re.compile(rb"""(?:[^\s"'`\\&,;<>(){}\[\]\x00-\x1f]|%b){1,4000}+""" % _ESCAPED)
_WHOLE_WORD = re.compile(rb"""(?:[^\s"'`\\]|%b){1,4000}+""" % _ESCAPED)
_LINE = re.compile(rb"""(?:[^\r\n"'\\]|%b){1,8000}+""" % _ESCAPED)
_SCHEME = re.compile(rb"(?i:bearer|basic|token|bot|apikey|api-key|key|negotiate|ntlm) +")
_COOKIE_NAME = re.compile(rb"[\w.%-]{1,200}+=")
_COOKIE = re.compile(rb'(?:^ ?|; ?)([\w.%-]+)=("Bearer [^;\s"]+"|[^;\s]+)')
_COOKIE_ATTRIBUTES = (b"path", b"domain", b"expires", b"max-age", b"samesite", b"priority", b"version")
_IN_QUERY = re.compile(rb"(?:[?&]|&amp;|\\u0026)\Z")
_LINE_START = re.compile(rb'(?:\A|\n|\\n|")[ -]*\Z')
_LINE_END = re.compile(rb'\Z|[\r\n]|\\+[rn]|\\*"')
_NOT_A_VALUE = re.compile(rb"\s|[,:;)\]}]|[+.%] ?[\w(]{0,40}\W*\Z|\Z")
_IDENTIFIER = re.compile(rb"[A-Za-z_]+|[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|[a-z]+(?:_[a-z]+)+\d?")
_CODE_WORD = re.compile(rb"(?i:pass|pwd|secret|key|token|auth|cred|\.)|\A(?:string|required|optional|pw)\Z")
_CALLED = re.compile(rb"[A-Za-z_][\w.]*")
# A class or attribute, which digits can make look random: ed25519.Ed25519PrivateKey
_CODE_NAME = re.compile(
    rb"[\w.]{0,200}?(?:[a-z\d](?:Key|Token|Secret|Auth|Credential)|[a-z\d]\.[A-Z][a-z]{3})[A-Za-z_]*"
)
_MIXED = re.compile(rb"(?=.*\d)(?=.*[A-Z])(?=.*[a-z])\S{8,200}")
_FLAT_MAPPING = re.compile(rb"""s\\*+["']? ?[:=] ?\{([^{}\[\]]{1,16000}+)\}""")
_QUOTED_WORD = re.compile(rb"""(?:["']([\w.-]{1,64}+)\\*+["']: ?\\*+)?["']([^\s"'\\]{7,500}+)\\*+["'](:)?""")
_CHANNEL_VERSION = re.compile(
    rb"0{24}\d{8}\.[\d.e-]+"
)  # LangGraph files it under the name of a state's field
_QUERY_ONLY = re.compile(r"(?i)(?:.*-)?(sig|signature)|key|code")


def find(data: bytes, at: int) -> Iterable[Found]:
    """The secret that belongs to the name around `at`, if there is one."""
    start, end = name_around(data, at)
    name = data[start:end].decode("latin-1")
    if name.startswith("__REDACTED_"):  # a mapping whose keys were secrets
        return ()
    named = credential(name)
    if data[end : end + 1] == b"=" and _IN_QUERY.search(data, max(0, start - 6), start):
        return _parameter(data, end + 1, name, named)
    if name.isupper() and "_" in name and is_secret_variable(name) and not (named and named.sure):
        named = named or Credential("key", False)
    if named is None:
        return ()
    if paired := _PAIRED.match(data, end):
        return _quoted(data, paired.end(), paired["quote"], named)
    if whole := _ELEMENT.match(data, end) or _FORM_PART.match(data, end):
        return _judged(data, *whole.span(1), named)
    if following := _NEXT_IN_LIST.match(data, end):
        return _next_in_list(data, following.end(), following[1], name, named)
    assignment = _ASSIGNMENT.match(data, end)
    if assignment is None:
        return ()
    closed, sign, quote, value = (
        assignment["closed"],
        assignment["sign"],
        assignment["quote"],
        assignment.end(),
    )
    if sign == b" " and (closed or not (name.startswith("--") or (name == "PASSWORD" and quote == b"'"))):
        return ()
    if not quote and closed and named.sure:
        return list(_items(data, value, named))
    if not quote:
        return () if closed else _unquoted(data, start, value, name, sign, named)
    # Unless the name was quoted alike, this quote may well be closing a string: input("Password: ")
    if closed != quote and _NOT_A_VALUE.match(data[value : value + 44].split(quote)[0]):
        return ()
    secrets = _quoted(data, value, quote, named)
    # A constant that spells its own name: GRANT_REFRESH_TOKEN = "refresh_token"
    return secrets if closed else [s for s in secrets if not _spells_name(data[s[0] : s[1]], named)]


def in_mapping(data: bytes, at: int) -> Iterable[Found]:
    """The keys and passwords in a mapping such as `"api_keys": {...}`, whose name is around `at`."""
    start, end = name_around(data, at)
    mapping = _FLAT_MAPPING.match(data, end - 1)
    if mapping is None or not (named := credential(data[start : end - 1].decode("latin-1"))):
        return ()
    found = []
    for word in _QUOTED_WORD.finditer(data, *mapping.span(1)):
        name, text, is_key = word.groups(b"")
        if is_random(name):
            found.append((*word.span(1), named.kind))
        elif is_about_a_secret(name.decode()) or b":/" in text:
            continue
        if is_random(text) or (not is_key and not is_random(name) and is_password(text)):
            found.append((*word.span(2), (credential(name.decode()) or named).kind))
    return found


def _spells_name(value: bytes, named: Credential) -> bool:
    spelled = (
        credential(value.decode("latin-1"))
        if len(value) < 40 and _IDENTIFIER.fullmatch(value.replace(b"-", b"_"))
        else None
    )
    return "_" in named.kind and spelled is not None and spelled.kind.endswith(named.kind[-3:])


def in_value(value: bytes, named: Credential) -> Iterable[Found]:
    """The secret parts of the whole value of a header or an option."""
    return _judged(value, 0, len(value), named)


def _quoted(data: bytes, start: int, quote: bytes, named: Credential) -> Iterable[Found]:
    """Return the secrets in a quoted value that stands under a credential's name."""
    end = closing_quote(data, start, quote)
    if end is None:
        return ()
    if typed := TYPED.match(data, start):
        if typed["link"]:
            return ()
        start = typed.end() if typed["text"] else start
    if data[start : start + 1] == b"{" and _MEMBER.search(data, start, min(end, start + 200)):
        return list(_members(data, start, end)) if named.sure else ()
    return _judged(data, start, end, named)


def _items(data: bytes, at: int, named: Credential) -> Iterator[Found]:
    """A list of strings, as `parse_qs` gives for each field."""
    item = _FIRST_ITEM.match(data, at)
    while item and (end := closing_quote(data, item.end(), item[1])) is not None:
        yield from _judged(data, item.end(), end, named)
        item = _NEXT_ITEM.match(data, end + len(item[1]))


def _next_in_list(data: bytes, start: int, quote: bytes, name: str, named: Credential) -> Iterable[Found]:
    """["--password", "..."] and ("Authorization", "..."), but not a list of names."""
    end = closing_quote(data, start, quote)
    if end is None:
        return ()
    if name.startswith("--"):
        kind = option(name)
        return _judged(data, start, end, kind) if kind else ()
    value = data[start:end]
    pair = data[end + len(quote) : end + len(quote) + 1] in (b"]", b")")
    is_no_name = (is_random(value) and not value.isalpha()) or (named.sure and _MIXED.fullmatch(value))
    if pair and (named.kind == "cookie" or _SCHEME.match(value) or is_no_name):
        return _judged(data, start, end, named)
    return ()


def _members(data: bytes, at: int, limit: int) -> Iterator[Found]:
    """A secret that is itself JSON keeps its keys, so that the program can still parse it on replay."""
    while member := _MEMBER.search(data, at, limit):
        at = member.end()
        end = closing_quote(data, at, member[2])
        if end is None or end > limit:
            return
        name = member[1].decode()
        if name.lower() not in ADDRESS_FIELDS and end > at:
            yield at, end, (credential(name) or Credential("secret", True)).kind
        at = end


def _judged(data: bytes, start: int, end: int, named: Credential) -> Iterable[Found]:
    """Return the part of a named value that is a secret, judging by the name and by its look."""
    value = data[start:end]
    if _CHANNEL_VERSION.fullmatch(value):
        return ()
    if named.kind == "cookie":
        return [
            (start + cookie.start(2), start + cookie.end(2), "cookie")
            for cookie in _COOKIE.finditer(value)
            if cookie[1].lower() not in _COOKIE_ATTRIBUTES
        ]
    if scheme := _SCHEME.match(value) if named.kind in ("authorization", "auth") else None:
        start, value = start + scheme.end(), value[scheme.end() :]
        secret = b" " not in value and not (_IDENTIFIER.fullmatch(value) and _CODE_WORD.search(value))
    elif named.kind == "password" and not named.sure:
        secret = is_distinctive(value) and b" " not in value and b"/" not in value and b":\\" not in value
    else:
        secret = named.sure or (is_random(value) and not value.endswith(b".json"))
    return [(start, end, named.kind)] if secret and not is_stand_in(value) else ()


def _parameter(data: bytes, start: int, name: str, named: Credential | None) -> Iterable[Found]:
    """Return the secret in the value of a query's or a form's parameter, if it is one."""
    value = _BARE.match(data, start)
    if value is None:
        return ()
    text = value[0].split(b"#")[0].rstrip(b".")
    if named is not None:
        kind, secret = named.kind, named.sure or named.kind == "password" or is_distinctive(text)
    elif only := _QUERY_ONLY.fullmatch(name):
        kind = "signature" if only[1] else "key"
        secret = (
            len(text) >= 16 if only[1] else is_random(text) and not re.search(rb"\.\w{2,7}\Z|%2F|/", text)
        )
    else:
        return ()
    if kind == "token" and text.startswith(b"0x"):  # A coin's address.
        return ()
    return [(start, start + len(text), kind)] if secret and not is_stand_in(text) else ()


def _unquoted(
    data: bytes, name_start: int, start: int, name: str, sign: bytes, named: Credential
) -> Iterable[Found]:
    """`password=...` is a secret in a config file or a log, and a variable in source code."""
    if named.kind == "cookie":
        line = _LINE.match(data, start) if _COOKIE_NAME.match(data, start) else None
        return _judged(data, start, line.end(), named) if line and b":" in sign else ()
    scheme = _SCHEME.match(data, start) if named.kind == "authorization" else None
    match = _BARE.match(data, scheme.end() if scheme else start)
    if match is None:
        return ()
    end = match.end()
    own_line = _LINE_START.search(data, max(0, name_start - 40), name_start) is not None
    if data[end : end + 1] in (b"(", b"[") and _CALLED.fullmatch(match[0]):
        return ()
    # On a line of a .env file, punctuation is part of the value.
    word = _WHOLE_WORD.match(data, start) if own_line and name.isupper() and sign == b"=" else None
    if word and _LINE_END.match(data, word.end()) and not word[0].endswith((b",", b";", b")")):
        end = word.end()
    elif not _LINE_END.match(data, end) or not own_line:
        end = match.start() + len(match[0].rstrip(b".:?"))
    value, ends_line = data[match.start() : end], _LINE_END.match(data, end) is not None
    if scheme:
        secret = is_distinctive(value) or value.endswith(b"=")
    elif b" " in sign and len(value) < 200 and _CODE_NAME.fullmatch(value):
        secret = False
    elif is_random(value):
        secret = True
    elif _IDENTIFIER.fullmatch(value) and _CODE_WORD.search(value):
        secret = False
    elif sign in (b"=", b" "):
        argument = data[end : end + 1] in (b",", b")") and _IDENTIFIER.fullmatch(value)
        secret = not argument and not value.startswith(b"-") and not (sign == b" " and value.isalpha())
    elif _IDENTIFIER.fullmatch(value):
        setting = sign == b": " and own_line and ends_line and not name.istitle()
        secret = setting and len(value) > 5 and value.islower()
    else:
        secret = is_distinctive(value) and re.search(rb"[\d!#$%*@^]", value) is not None
    if not secret or b"://" in value:
        return ()
    if name.isupper() and "_" in name and sign == b"=" and is_distinctive(value) and value[:1] not in b"/.~$":
        named = named._replace(sure=True)
    return _judged(data, start, end, named)
