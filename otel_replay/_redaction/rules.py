"""What holds for every run of a process: the secrets in its environment and the user's own scrubbers."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from otel_replay._redaction import scrubbers
from otel_replay._redaction.known import Known
from otel_replay._redaction.names import is_secret_variable, is_stand_in
from otel_replay._redaction.placeholder_text import has_placeholder, placeholder
from otel_replay._redaction.scan import scan
from otel_replay._redaction.syntax import encode

_PATH = re.compile(
    rb"(?:~|\.{0,2}|[A-Z]:)(?:[/\\][\w .-]+)+\.\w{2,4}|/(?:run|etc|var|home|tmp|Users)/[\w./-]+"
)


class Rules:
    """The process's rules. `extra` is the user's: a pattern, a function of text, or a list of those."""

    def __init__(self, extra: object = None, environ: Mapping[str, str] = os.environ) -> None:
        self.scrubbers = scrubbers.parse(extra)
        self._environ = environ
        # Going through os.environ decodes every entry. The dict behind it compares in under a microsecond.
        self._raw: Mapping[Any, Any] = getattr(environ, "_data", environ)
        self._state: tuple[dict[Any, Any] | None, Known] = (None, Known())

    def environment(self) -> Known:
        """The secrets that the environment holds now, or held earlier."""
        seen, known = self._state
        if self._raw != seen:
            seen, earlier, known = dict(self._raw), known, Known()
            for name in sorted(self._environ):
                _learn(known, name, encode(self._environ.get(name, "")).strip())
            known.inherit(earlier)
            self._state = seen, known
        return known


def _learn(known: Known, name: str, value: bytes) -> None:
    """Add the secrets in one environment variable to `known`."""
    if has_placeholder(value):
        return
    if is_secret_variable(name) and not is_stand_in(value) and not _PATH.fullmatch(value):
        known.add(value, placeholder(name).encode())
        for item in value.split(b",") if name.upper().endswith("KEYS") else ():
            known.add(item.strip(), placeholder(name).encode())
    # DATABASE_URL holds a password, and OTEL_EXPORTER_OTLP_HEADERS a key.
    for start, end, kind in scan(value):
        whole = end - start == len(value)
        known.add(value[start:end], placeholder(name if whole else f"{name}_{kind}").encode())
