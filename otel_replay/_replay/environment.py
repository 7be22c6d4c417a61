"""The real environment during a replay.

The process gets the recording's time zone, the variables that the user gave, and placeholders for secrets
that it lacks. The tape's own variables never get there.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections import Counter
from collections.abc import Mapping

import orjson

from otel_replay._boundary import untracked
from otel_replay._data import zones
from otel_replay._redaction import is_secret_variable, placeholder
from otel_replay.errors import UsageError
from otel_replay.tape import Note, Tape

_lock = threading.Lock()
_users: Counter[str] = Counter()  # replays may overlap, and the last one to end puts a variable back
_before: dict[str, str | None] = {}
_given: dict[str, str] = {}


def enter(tape: Tape, env: Mapping[str, str] | None = None) -> list[str]:
    """Set the tape's time zone, its missing secrets, and `env`. Return the variables to hand to `leave`."""
    env = env or {}
    if any(not name or "=" in name or "\0" in name + value for name, value in env.items()):
        raise UsageError("env has a name or a value that no environment variable can have.")
    with _lock, untracked():
        changed = zones.enter_zone(tape.time_zone, tape.utc_offset, tape.start_ns)
        for name in _secret_variables(tape):
            if name not in os.environ or (name in _users and os.environ[name] == placeholder(name)):
                changed[name] = None
                os.environ[name] = _given[name] = placeholder(name)
        for name, value in env.items():
            changed.setdefault(name, os.environ.get(name))
            if name == "TZ":
                zones.set_zone(value)
            else:
                os.environ[name] = _given[name] = value
        if "TZ" in _users:
            changed.setdefault("TZ", None)
        for name, before in changed.items():
            _before.setdefault(name, before)
        _users.update(list(changed))
    return list(changed)


def leave(names: list[str]) -> None:
    """Put back each of these variables, unless another replay still needs it."""
    with _lock, untracked():
        for name in names:
            _users[name] -= 1
            if _users[name]:
                continue
            del _users[name]
            before = _before.pop(name)
            if name == "TZ":
                zones.set_zone(before)
            elif os.environ.get(name) != _given.pop(name):  # the program has set it since
                continue
            elif before is None:
                del os.environ[name]
            else:
                os.environ[name] = before


def _secret_variables(tape: Tape) -> list[str]:
    with contextlib.suppress(ValueError, TypeError, LookupError):
        names = orjson.loads(tape.notes.get(Note.SECRET_VARIABLES, b"[]"))[:200]
        return [name for name in names if re.fullmatch(r"\w{1,100}", name) and is_secret_variable(name)]
    return []
