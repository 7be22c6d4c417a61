"""Fields of a call's context that several instrumentors make: paths and named settings."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

from otel_replay._boundary import current
from otel_replay._data import contexts, places
from otel_replay._redaction import has_placeholder, is_secret_variable

# A time, a measurement or a release. Two that were equal may now differ, so these can't even be paired.
_MEASURED = re.compile(r"\d\.\d|\d:\d\d:\d|(?<!\w)1\d{9}(?:\d{3}){0,3}(?!\w)|\d{8}T\d{6}")
_USER_INFO = re.compile(r"(?<=://)\S*@")  # a fingerprint would let a weak password be guessed


def absolute(path: Any) -> str | None:
    """Return a path as absolute text, or None if it is no path or the working folder has been deleted."""
    try:
        return os.path.abspath(os.fsdecode(path))
    except (TypeError, ValueError, OSError):
        return None


def place(path: str | None) -> str | None:
    """Return an absolute path as the value of a path field of the current run."""
    scope = current()
    return path and places.portable(path, scope.session.folder if scope else "")


def fingerprint(text: str) -> str:
    """Return a short digest, for a value that has to be recognised and should not be stored."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def setting(name: str, value: str, mark: str = "") -> dict[str, str]:
    """Return the field for a header or variable of which nothing is known but its value.

    Plain words are compared as `mark` says. What looks generated may be an id that each run makes anew,
    or a credential under an unusual name, so it is movable and only its fingerprint is kept.
    """
    if has_placeholder(value.encode(errors="replace")):
        return {contexts.MOVABLE + name: value}
    if not contexts.looks_generated(value):
        mark = contexts.MOVABLE if "://" in value else mark  # an address belongs to the machine
        return {mark + name: value.encode(errors="backslashreplace").decode()}
    return {
        contexts.MOVABLE + name: "" if _MEASURED.search(value) else fingerprint(_USER_INFO.sub("", value))
    }


def variables(environment: Any) -> dict[str, str]:
    """Return the fields for the variables that a child process is given, and would not have inherited.

    They are optional, since another machine's own environment may happen to have the same value.
    """
    fields: dict[str, str] = {}
    for pair in environment.items() if isinstance(environment, Mapping) else ():
        if all(isinstance(part, str | bytes | os.PathLike) for part in pair):  # or the start will fail
            name, value = map(os.fsdecode, pair)
            if os.environ.get(name) != value and name.isascii() and not is_secret_variable(name):
                # A path belongs to the machine, however plain its words are.
                mark = contexts.MOVABLE if os.sep in value else contexts.OPTIONAL
                fields |= setting(f"${name}", value, mark)
    return fields
