"""How an HTTP response lies on the tape: a head, then the body's chunks.

They are as they came, unless the head says that they have been inflated.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import orjson

from otel_replay._data.signals import from_signal_handler
from otel_replay.errors import DamagedTape, LimitExceeded

MOST_DECODED = 256 << 20
_ENCODING = "content-encoding"
_INFLATED = "Inflated-"  # before that header's name, where the tape's body is no longer in the encoding
_BINARY = (bytes, bytearray)

# Servers that the provider calls, and state that it keeps, which may hold tools of its own.
_ACTING_FIELDS = ("mcp_servers", "connectors", "container", "conversation")
# Tools that the program runs itself, and hosted ones that only search. Any other may act.
_HARMLESS_TOOL = re.compile(
    r"function|custom|local_shell|apply_patch|(computer|bash|text_editor|memory|web_search|tool_search)(_\w+)?"
    r"|file_search|function_?[dD]eclarations|google_?[sS]earch\w*|retrieval|toolSpec|cachePoint"
)


@dataclass(slots=True)
class Head:
    """A response's status line and headers, the latter as Latin-1 text."""

    status: int
    headers: list[tuple[str, str]]
    reason: str = ""
    version: str = "HTTP/1.1"

    def dumps(self) -> bytes:
        return orjson.dumps((self.status, self.headers, self.reason, self.version))

    @classmethod
    def loads(cls, data: bytes) -> Head:
        try:
            status, headers, reason, version = orjson.loads(data)
            return cls(int(status), [(str(k), str(v)) for k, v in headers], str(reason), str(version))
        except (ValueError, TypeError) as error:
            raise DamagedTape("The tape holds a response whose head cannot be read.") from error

    def get(self, name: str) -> str:
        return header(self.headers, name)

    @property
    def raw(self) -> list[tuple[bytes, bytes]]:
        return [
            (key.encode("latin-1", "replace"), value.encode("latin-1", "replace"))
            for key, value in self.headers
        ]

    @property
    def is_inflated(self) -> bool:
        """Whether the body that follows has been inflated already."""
        return bool(self.get(_INFLATED.lower() + _ENCODING))

    def of_inflated(self) -> Head:
        """Return this head as it is stored before an inflated body."""
        headers = [(_INFLATED * (name.lower() == _ENCODING) + name, value) for name, value in self.headers]
        return replace(self, headers=headers)

    def as_sent(self) -> Head:
        """Undo `of_inflated`."""
        marked = _INFLATED.lower() + _ENCODING
        headers = [(name[len(_INFLATED) * (name.lower() == marked) :], value) for name, value in self.headers]
        return replace(self, headers=headers)

    def decode(self, chunks: Sequence[bytes]) -> bytes:
        """Return the decoded body that follows this head, or its bytes if they are not in its encoding."""
        try:
            return b"".join(decoded(self.get("content-encoding"), chunks))
        except ValueError:
            return b"".join(chunks)


def header(headers: Iterable[tuple[str, str]], name: str) -> str:
    """Return the first header of that lower-case name, or ""."""
    for key, value in headers:
        if key.lower() == name:
            return value
    return ""


def text_headers(headers: Iterable[Iterable[object]]) -> list[tuple[str, str]]:
    """Return pairs of name and value as text. Bytes are read as Latin-1, which loses none of them."""
    return [
        (
            name.decode("latin-1") if isinstance(name, _BINARY) else str(name),
            value.decode("latin-1") if isinstance(value, _BINARY) else str(value),
        )
        for name, value in headers
    ]


def decoded(encoding: str, chunks: Sequence[bytes]) -> list[bytes]:
    """Undo a Content-Encoding, chunk for chunk. Raises ValueError for data that is not in it."""
    result = list(chunks)
    for name in reversed(encoding.lower().replace(" ", "").split(",")):
        if name in ("gzip", "x-gzip", "deflate", "zstd", "br") and any(result):
            result = _inflate(name, result)
    return result


def inflated(parts: list[bytes]) -> list[bytes]:
    """Return a response's parts with the body inflated, or as they are if it is cut off or invalid."""
    head, chunks = Head.loads(parts[0]), parts[1:]
    if head.get("content-length") not in ("", str(sum(map(len, chunks)))):
        return parts
    try:
        return [head.of_inflated().dumps(), *decoded(head.get(_ENCODING), chunks)]
    except ValueError:
        return parts


def body(parts: Sequence[bytes]) -> bytes:
    """Return the decoded body of a step's response."""
    return Head.loads(parts[0]).decode(parts[1:]) if parts else b""


def _inflate(name: str, chunks: list[bytes]) -> list[bytes]:
    """Undo one encoding. Raises `LimitExceeded` if the result would be over MOST_DECODED."""
    result, size = [], 0
    try:
        feed = _decoder(name, b"".join(chunks[:2]))
        for chunk in chunks:
            pieces = []
            for start in range(0, len(chunk), 1024):  # a little at a time, so that a bomb is noticed early
                pieces.append(feed(chunk[start : start + 1024]))
                size += len(pieces[-1])
                if size > MOST_DECODED:
                    raise LimitExceeded(f"A response inflates to more than {MOST_DECODED >> 20} MiB.")
            result.append(b"".join(pieces))
    except LimitExceeded:
        raise
    except Exception as error:  # each library has its own
        if from_signal_handler(error):
            raise
        raise ValueError(f"The body is not valid {name}.") from error
    return result


def _decoder(name: str, start: bytes) -> Callable[[bytes], bytes]:
    """Return a function that inflates a body piece by piece. `start` is how the body begins."""
    if name == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    if name == "br":
        import importlib

        try:
            brotli = importlib.import_module("brotli")
        except ImportError:
            brotli = importlib.import_module("brotlicffi")
        return brotli.Decompressor().process  # type: ignore[no-any-return]
    bare = name == "deflate" and int.from_bytes(start[:2]) % 31 != 0  # servers send it both ways
    return zlib.decompressobj(-15 if bare else 47).decompress


def lets_provider_act(request: bytes) -> bool:
    """Whether a model's request offers a tool that the provider runs itself and that may change something."""
    try:
        body = orjson.loads(request)
    except ValueError:
        return request.lstrip().startswith(b"{")  # an upload offers no tools; unreadable JSON might
    if not isinstance(body, dict):
        return False
    # A stored prompt may hold tools too.
    if isinstance(body.get("prompt"), dict) or any(body.get(field) for field in _ACTING_FIELDS):
        return True
    offered = body.get("toolConfig") if "tools" not in body else body
    tools = offered.get("tools") if isinstance(offered, dict) else None
    return not all(map(_harmless, tools if isinstance(tools, list) else ()))


def _harmless(tool: object) -> bool:
    """Whether an offered tool is known to change nothing on the provider's side."""
    if not isinstance(tool, dict):
        return False
    if "type" not in tool:  # Anthropic's own functions; Gemini and Bedrock name the kind by a key
        return "name" in tool or all(_HARMLESS_TOOL.fullmatch(key) for key in tool)
    if tool["type"] == "namespace":
        return isinstance(tool.get("tools"), list) and all(map(_harmless, tool["tools"]))
    return _HARMLESS_TOOL.fullmatch(str(tool["type"])) is not None
