"""Names a request's run by its route, as in "POST /chat/{id}", since a path may hold a secret."""

from __future__ import annotations

import re
from typing import Any

_WORD = re.compile(r"(?:[a-z][a-z_.-]{0,23}|v\d{1,2})?")
_PARAMETER = re.compile(r"<(?:[^<>]*:)?(\w+)>|\{(\w+):[^{}]*\}")
_LONGEST = 120


def name(method: str, path: str, given: dict[str, Any], route: str | None) -> str:
    """Return the name. `given` is the ASGI scope or WSGI environment, and `route` what a router has matched.

    A route may be only the end of the path, beneath a mount or a prefix. Of the rest, and of a path without
    a route, only plain words are kept.
    """
    route = route or given.get("path_template") or getattr(given.get("route"), "path_format", None)
    segments = path.split("/")[1:]
    known: list[str] = []
    if isinstance(route, str) and not re.search(r"[\\^(]", route):  # a regular expression is no name
        known = (
            _PARAMETER.sub(lambda found: f"{{{found[1] or found[2]}}}", route).removeprefix("/").split("/")
        )
        segments = segments[: _start_of(known, segments)]
    parameters = {str(value): f"{{{key}}}" for key, value in dict(given.get("path_params") or {}).items()}
    words = [parameters.get(word) or (word if _WORD.fullmatch(word) else "{id}") for word in segments]
    return f"{method if method.isalpha() else 'HTTP'} /{'/'.join(words + known)}"[:_LONGEST]


def _start_of(route: list[str], segments: list[str]) -> int:
    """Return how many of a path's segments come before its route, whose last parameter may take several."""
    for start in range(len(segments) - len(route), 0, -1):
        if all("{" in part or part == word for part, word in zip(route, segments[start:], strict=False)):
            return start
    return 0
