"""What caches and conversations share: the whole replay, and values as a tape gives them back."""

from __future__ import annotations

import re
from typing import Any

import orjson

from otel_replay._boundary import Scope, Session, process_scope, untracked
from otel_replay._boundary.supplied import lasting
from otel_replay._redaction import Redactor, placeholders
from otel_replay._settings import settings
from otel_replay.errors import DamagedTape

ABSENT: Any = object()

_LIKE_A_KEY = re.compile(rb"(?<![\w+=-])(?=[\w+=-]*\d)[\w+=-]{16,}")
_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT\d\d|\d+")


def whole_replay(session: Session) -> Session:
    """Return what stands for a replay with its start-up and earlier runs, which share their memory."""
    scope = process_scope()
    return lasting(scope.session if scope and scope.session.replaying else session)


def may_hold_a_secret(stored: bytes) -> bool:
    """Tell whether a value has a word like a key. Redaction may need to know where one came from."""
    return any(not _UUID.fullmatch(word) for word in _LIKE_A_KEY.findall(stored))


def record_of(scope: Scope, content: bytes, **fields: type) -> dict[str, Any]:
    """Return an input's JSON object. End the replay unless each of the `fields` in it has its type."""
    try:
        found = orjson.loads(content)
    except orjson.JSONDecodeError:
        found = None
    if type(found) is not dict or any(
        type(found.get(name, cls())) is not cls for name, cls in fields.items()
    ):
        scope.session.abort(DamagedTape("The tape's copy of what was in memory is malformed."))
    return found


def is_same(stored: bytes, now: bytes) -> bool:
    """Tell whether a value on the tape is one that is here, but for its secrets."""
    if stored == now:
        return True
    with untracked():
        redactor = Redactor(settings().rules)
        return redactor.same_but_for_secrets(stored, redactor.data(now))


def note_placeholders(scope: Scope, what: str, stored: bytes) -> None:
    """Keep the replay from being exact if the program is given a placeholder in `stored`."""
    if names := ", ".join(dict.fromkeys(placeholders(stored))):
        scope.session.mark_inexact(f"{what} holds {names} in place of a secret")
