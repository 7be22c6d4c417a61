"""Gives the process the recording's time zone, and placeholders for secrets that it lacks."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections import Counter

import orjson

from otel_replay._data import zones
from otel_replay._redaction import is_secret_variable, placeholder
from otel_replay.tape import Note, Tape

_lock = threading.Lock()
_users: Counter[str] = Counter()  # replays may overlap, and the last one to end puts a variable back
_before: dict[str, str | None] = {}


def enter(tape: Tape) -> list[str]:
    """Set the tape's time zone and its missing secrets. Return the variables to hand to `leave`."""
    with _lock:
        changed = zones.enter_zone(tape.time_zone, tape.utc_offset, tape.start_ns)
        for name in _secret_variables(tape):
            if name not in os.environ or name in _users:
                changed[name] = None
                os.environ[name] = placeholder(name)
        if "TZ" in _users:
            changed.setdefault("TZ", None)
        for name, value in changed.items():
            _before.setdefault(name, value)
        _users.update(list(changed))
    return list(changed)


def leave(names: list[str]) -> None:
    """Put back each of these variables, unless another replay still needs it."""
    with _lock:
        for name in names:
            _users[name] -= 1
            if _users[name]:
                continue
            del _users[name]
            before = _before.pop(name)
            if name == "TZ":
                zones.set_zone(before)
            elif os.environ.get(name) == placeholder(name):
                del os.environ[name]


def _secret_variables(tape: Tape) -> list[str]:
    with contextlib.suppress(ValueError, TypeError, LookupError):
        names = orjson.loads(tape.notes.get(Note.SECRET_VARIABLES, b"[]"))[:200]
        return [name for name in names if re.fullmatch(r"\w{1,100}", name) and is_secret_variable(name)]
    return []
