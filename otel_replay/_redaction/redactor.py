"""The redaction of one run."""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from otel_replay._data.aws_events import is_framed
from otel_replay._redaction import configs, eventstream, fields, managers, places, scrubbers, streams
from otel_replay._redaction.compare import differing_secrets
from otel_replay._redaction.known import Known
from otel_replay._redaction.names import Credential, header, is_random, option
from otel_replay._redaction.placeholder_text import PLACEHOLDER, PREFIX, placeholder
from otel_replay._redaction.rules import Rules
from otel_replay._redaction.scan import scan
from otel_replay._redaction.syntax import (
    TYPED,
    Edit,
    Found,
    apply,
    decode,
    encode,
    is_json_value,
    keep_json_valid,
)
from otel_replay._redaction.tokens import Tokens, without_claims
from otel_replay.tape import FORMAT

# Removing a secret teaches its value, so a second pass finds it bare. The third normally finds nothing.
_PASSES = 6
_ITEM_NUMBER = re.compile(rb"(?<=S)_\d+__\Z")
_SHORTEST_KEY = 7  # A laptop's "dev" or "secret" is also an ordinary word.
_USER_OPTIONS = ("-u", "--user", "--proxy-user")


class Redactor:
    """Replaces secrets with placeholders. What has no secret comes back as the same object.

    It remembers each value that it removes, so that the value gets the same placeholder wherever it turns
    up later in the run. Replay depends on that: the program reads a placeholder from the tape and builds
    its next request from it, and that request has to equal the recorded one.

    For a tape whose `tape_format` is older than 3 it redacts as the release that wrote the tape did.
    """

    __slots__ = ("_headers", "_learned", "_lent", "_ordinary", "_prefix", "_rules", "_tokens")

    def __init__(self, rules: Rules, tape_format: int = FORMAT) -> None:
        self._rules = rules
        self._tokens = Tokens() if tape_format > 2 else None
        self._learned = Known()
        self._lent = Known()
        self._prefix = ""  # of the names of the secrets that it learns now
        self._headers: set[str] = set()  # the values that it has learned from
        self._ordinary: set[str] = set()  # names of headers that need no second look

    def inherit(self, other: Redactor) -> None:
        """Also remove every secret that `other` has learned, with the same placeholders."""
        self._learned.inherit(other._learned)

    def data(self, data: bytes) -> bytes:
        """Redact any body, or a fragment of JSON that starts outside a string."""
        if is_framed(data):
            return self.chunks([data])[0]
        return self._redact([data])[0]

    def content(self, data: bytes) -> bytes:
        """Redact what a run has read, such as a file, which may be configuration."""
        if (found := configs.find(data)) and (edits := self._edits(data, found, [])):
            data = apply([data], edits)[0]
        return self.data(data)

    def result(self, data: bytes, tool: str, arguments: bytes) -> bytes:
        """Redact what a tool returned, which its name or its arguments may show to be a secret."""
        found = places.in_result(tool, arguments, data) if self._tokens else []
        if found and (edits := self._edits(data, found, [])):
            data = apply([data], edits)[0]
        return self.data(data)

    def text(self, text: str) -> str:
        data = encode(text)
        redacted = self._redact([data])[0]
        return text if redacted is data else decode(redacted)

    def url(self, url: str) -> str:
        return self.text(url)

    def chunks(self, parts: list[bytes]) -> list[bytes]:
        """Redact one body as it arrived. As many parts come back, though some may now be empty."""
        body = b"".join(parts)
        if is_framed(body):
            edits = eventstream.edits(body, self._stream)
            return apply(parts, edits) if edits else parts
        return self._stream(parts) if streams.is_stream(body) else self._redact(parts)

    def items(self, parts: list[bytes]) -> list[bytes]:
        """Redact what a generator yielded, each as JSON, or else the chunks of a pipe."""
        if not all(map(is_json_value, parts)):
            return self.chunks(parts)
        # As the events of a stream, so that text which is yielded a few characters at a time is seen whole.
        lines = [b'{"item":%b}\n' % part for part in parts]
        redacted = self._stream(lines)
        return parts if redacted is lines else [line[len(b'{"item":') : -2] for line in redacted]

    def response(
        self, parts: list[bytes], target: str, request_headers: Iterable[tuple[str, str]] = ()
    ) -> list[bytes]:
        """`chunks` for the answer to the request `METHOD host/path`, which may be a secret manager's."""
        if parts and (manager := managers.manager(target, request_headers, parts[0])):
            body = b"".join(parts)
            hidden = managers.redacted(manager, body, self._learn)
            if hidden is not body:
                parts = apply(parts, [(0, len(body), hidden)])
        return self.chunks(parts)

    def headers(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """Redact headers that are to be stored."""
        values = []
        for name, value in pairs:
            if name not in self._ordinary:
                if kind := header(name):
                    value = self._whole_value(value, kind)
                self._judge(name)
            values.append(value)
        # One pass over them all is much cheaper than one each, and nearly always finds nothing.
        together = [encode("\n".join(values))]
        if self._rules.scrubbers or self._redact(together) is not together:
            values = list(map(self.text, values))
        elif PREFIX not in together[0]:
            return pairs
        if values == [value for _, value in pairs]:
            return pairs
        return [(name, value) for (name, _), value in zip(pairs, values, strict=True)]

    def learn_headers(self, pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """Remember the credentials in a request's headers, in case the server echoes them.

        Returns the few headers that `response` has a use for.
        """
        telling = [pair for pair in pairs if pair[0] not in self._ordinary]
        for name, value in telling:
            if value in self._headers:
                continue
            self._judge(name)
            if kind := header(name):
                self._headers.add(value)
                self._whole_value(value, kind)
                if pair := _basic(value):
                    self._learn(pair[1] or pair[0], "password")
        return telling

    @contextlib.contextmanager
    def incoming(self) -> Iterator[None]:
        """A block that redacts an incoming request, whose unknown secrets get placeholders of their own.

        A wrong key would otherwise equal the right one on replay, where both are `__REDACTED_API_KEY__`.
        """
        self._prefix = "sent_" if self._tokens else ""
        try:
            yield
        finally:
            self._prefix = ""

    def basic(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        """Return the user and password of HTTP Basic in these headers, redacted, or an empty list."""
        value = next((value for name, value in pairs if name.lower() == "authorization"), "")
        if not (pair := _basic(value)) or encode(value[6:]) in self._rules.environment().placeholders:
            return []
        user, password = pair
        # Some services take their key as the user, with no password or a dummy.
        is_key = len(password) < 2 or is_random(user) or user in self._rules.environment().placeholders
        user = self._learn(user, "user") if is_key else self.data(user)
        return [part.decode(errors="replace") for part in (user, self._learn(password, "password"))]

    def lend(self, replacement: bytes) -> bytes:
        """Return this machine's secret for a variable's placeholder, or if it has none, the placeholder."""
        values = self._rules.environment().values
        # This machine's list of keys may be shorter, or be one key.
        names = [replacement, *(_ITEM_NUMBER.sub(ending, replacement) for ending in (b"_1__", b"__"))]
        value = next(filter(None, map(values.get, names)), None)
        if value:
            self._lent.add(value, replacement)
        return value or replacement

    def holds_lent(self, data: bytes) -> bool:
        """Tell whether `data` holds a secret from `lend`. A tape chose that, so it must not be sent out."""
        return any(len(key) >= _SHORTEST_KEY and key in data for key in self._lent.placeholders)

    def _judge(self, name: str) -> None:
        if not header(name) and name.lower() not in managers.HEADERS and len(self._ordinary) < 1000:
            self._ordinary.add(name)

    def argv(self, argv: Sequence[str]) -> list[str]:
        """Redact a command line, where a secret may be the argument after its option."""
        words = list(argv)
        for index, word in enumerate(argv):
            flag, equals, value = word.partition("=")
            before = argv[index - 1] if index else ""
            if equals and (kind := option(flag)):
                words[index] = f"{flag}={self._whole_value(value, kind)}"
            elif before.startswith("-") and "=" not in before and not word.startswith("-"):
                if kind := option(before):
                    words[index] = self._whole_value(word, kind)
                elif before in _USER_OPTIONS and re.fullmatch(r"[^:/]+:(?!\d+$)[^/].*", word):
                    user, _, password = word.partition(":")
                    words[index] = f"{user}:{self.learn(password, 'password')}"
        return [self.text(word) for word in words]

    def learn(self, value: str | bytes, name: str) -> str:
        """Treat `value` as a secret from now on, and return its placeholder."""
        return self._learn(encode(value) if isinstance(value, str) else value, name).decode()

    def same_but_for_secrets(self, recorded: bytes, now: bytes) -> bool:
        """Whether two redacted requests are equal once a placeholder may stand for any one word or token."""
        pairs = differing_secrets(without_claims(recorded), without_claims(now))
        for replacement, value in pairs or ():
            if value and PREFIX not in value:
                self._learned.add(value, replacement)
        return pairs is not None

    def _learn(self, value: bytes, kind: str) -> bytes:
        """Return the placeholder for a secret, and remember the secret if it is new."""
        if not value or PLACEHOLDER.fullmatch(value):
            return value
        if typed := TYPED.match(value):
            value = value[typed.end() :]
        if token := self._token(value):
            return token
        known = self._rules.environment().placeholders.get(value) or self._learned.placeholders.get(value)
        if known:
            return known
        replacement = placeholder(self._prefix + kind).encode()
        if PREFIX not in value:
            # Cookies also hold locales and dates, and a password field may hold "This field is required."
            ordinary = (
                not is_random(value) if kind == "cookie" else value.count(b" ") > 1 and value[-1] in b".!"
            )
            self._learned.add(value, replacement, anywhere=not ordinary)
        return replacement

    def _token(self, value: bytes) -> bytes | None:
        """Return a signed token without its signature, and remember that. Any other value gives None."""
        stripped = self._tokens and self._tokens.strip(value, lambda claims: self._redact([claims])[0])
        if not stripped:
            return None
        if stripped.signature:
            self._learned.add(stripped.signature, placeholder("signature").encode())
        return stripped.text

    def _whole_value(self, value: str, kind: Credential) -> str:
        data = encode(value)
        edits = self._named(data, fields.in_value(data, kind))
        return decode(apply([data], edits)[0]) if edits else value

    def _named(self, data: bytes, found: Iterable[Found]) -> list[Edit]:
        return [(start, end, self._learn(data[start:end], kind)) for start, end, kind in found]

    def _stream(self, parts: list[bytes]) -> list[bytes]:
        edits = streams.edits(b"".join(parts), self._redact)
        return self._redact(apply(parts, edits) if edits else parts)

    def _redact(self, parts: list[bytes]) -> list[bytes]:
        """Redact the concatenation of `parts`. The same list comes back if it holds no secret."""
        parts = self._remove_secrets(parts)
        for scrubber in self._rules.scrubbers:
            data = b"".join(parts)
            if edits := scrubbers.edits(scrubber, data):
                for start, end, new in edits:
                    if new == scrubbers.CUSTOM.encode():
                        self._learned.add(data[start:end], new)
                parts = self._remove_secrets(apply(parts, edits))
        return parts

    def _remove_secrets(self, parts: list[bytes]) -> list[bytes]:
        """Replace secrets in the joined parts again and again, until a pass finds none."""
        environment = self._rules.environment()
        for _ in range(_PASSES):
            data = b"".join(parts)
            found = scan(data, older=self._tokens is None)
            known = environment.find(data) + self._learned.find(data)
            if not (found or known) or not (edits := self._edits(data, found, known)):
                break
            parts = apply(parts, edits)
        return parts

    def _edits(self, data: bytes, found: list[Found], known: list[Edit]) -> list[Edit]:
        """Of secrets that overlap, the one that starts first covers them all."""
        placed = [(*match.span(), match[0]) for match in PLACEHOLDER.finditer(data)]
        candidates: list[Edit | Found] = [*placed, *known, *found]
        edits: list[Edit] = []
        for start, end, name in sorted(candidates, key=lambda span: (span[0], -span[1])):
            if edits and start < edits[-1][1]:
                edits[-1] = (edits[-1][0], max(end, edits[-1][1]), edits[-1][2])
            elif start < end:
                value = data[start:end]
                new = self._learn(value, name) if isinstance(name, str) else self._token(value) or name
                edits.append((start, end, new))
        edits = [edit for edit in edits if data[edit[0] : edit[1]] != edit[2]]
        return keep_json_valid(data, edits) if edits else edits


def _basic(value: str) -> tuple[bytes, bytes] | None:
    """Return the user and password in a header's value, if it is one of HTTP Basic."""
    if value[:6].lower() == "basic ":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(value[6:]).partition(b":")
            return user, password
    return None
