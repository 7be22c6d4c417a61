"""Which server an MCP session talks to, as the context of its steps."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from otel_replay._boundary import failsafe
from otel_replay._data import contexts
from otel_replay._data.http import text_headers
from otel_replay._instrumentors.common.context_fields import absolute, place, setting, variables
from otel_replay._instrumentors.http import headers
from otel_replay._redaction.names import option

_open: dict[int, Server] = {}  # by the id of the stream that writes to it


class Server:
    """A server, as the arguments of a transport's function name it."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self._paths: dict[str, str | None] = {}  # absolute, since a server may outlive a run
        self._fields: dict[str, Any] = {}
        given = args[0] if args else kwargs.get("server", kwargs.get("url"))
        with failsafe("the address of an MCP server"):
            if hasattr(given, "command"):
                self._note_command(given)
            else:
                sent = args[1] if args[1:] else kwargs.get("headers")
                self._note_url(str(given), sent or getattr(kwargs.get("http_client"), "headers", None))

    def _note_command(self, server: Any) -> None:
        is_python = server.command == sys.executable or os.path.basename(server.command).startswith("python")
        self._fields["command"] = "python" if is_python else os.path.basename(server.command)
        words = list(map(str, server.args))
        for at, word in enumerate(words):
            label = f"args[{at}]"
            if option(word.partition("=")[0]) or (at and option(words[at - 1])):  # a credential
                self._fields[contexts.MOVABLE + label] = ""
            elif os.path.isabs(word):
                self._paths[contexts.PATH + label] = absolute(word)
            else:
                self._fields |= setting(label, word)
        if server.cwd:
            self._paths["/working folder"] = absolute(server.cwd)
        self._fields |= variables(server.env)

    def _note_url(self, url: str, sent: Any) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:  # the transport refuses it in its own words
            return
        self._fields["~server"] = parts.netloc.rpartition("@")[2]
        # Hosted servers put a key into the path or the query. A replay without it has no path at all.
        if parts.netloc:
            self._fields |= setting("path", parts.path.rstrip("/"), contexts.OPTIONAL)
        if parts.query:
            self._fields["~query"] = f"?{parts.query}"  # in the form in which it is redacted
        pairs = headers.telling(text_headers(dict(sent or {}).items()))
        self._fields |= headers.fields(pairs, parts.hostname or "", lenient=True)

    def context(self) -> bytes:
        """Return the context of a step of the current run."""
        return contexts.dumps(self._fields | {name: place(path) for name, path in self._paths.items()})

    @contextmanager
    def behind(self, stream: object) -> Iterator[None]:
        """Have `server_of` know, during the block, that `stream` writes to this server."""
        _open[id(stream)] = self
        try:
            yield
        finally:
            _open.pop(id(stream), None)


def server_of(session: Any) -> Server | None:
    """Return the server of a client session, unless its transport is none of those that are patched."""
    return _open.get(id(getattr(getattr(session, "_dispatcher", session), "_write_stream", None)))
