"""The answers of a run's checks, which a tape keeps as inputs of the kind "check"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from otel_replay._boundary import Scope, Session, current, failsafe
from otel_replay._boundary.supplied import lasting
from otel_replay._redaction.placeholder_text import PLACEHOLDER
from otel_replay.tape import Input

KIND = "check"


class Progress:
    """How far one replay has come in its checks."""

    def __init__(self) -> None:
        self.asked: Counter[tuple[str, str]] = Counter()  # by name and task
        self.signed: set[bytes] = set()  # the signatures that the replay itself has made


class Presented:
    """What a web request that is sent again has from the tape. `presented` returns a replay's."""

    def __init__(self) -> None:
        self.text = b""
        # Whether that is all of the request, and no step has been run live or replaced.
        self.is_unchanged: Callable[[], bool] = lambda: False


def presented(session: Session) -> Presented:
    """Return what the request of the replay that `session` belongs to has presented."""
    return lasting(session).state(Presented)


def was_presented(session: Session, value: str) -> bool:
    """Tell whether the request was sent with a placeholder that `value` holds, for want of that secret."""
    text = presented(session).text
    return any(found in text for found in PLACEHOLDER.findall(value.encode(errors="replace")))


def checking() -> Scope | None:
    """Return the calling code's scope, if its checks are recorded or replayed."""
    scope = current()
    return scope if scope is not None and scope.session.has_inputs("auth") else None


def keep(scope: Scope, name: str, answer: dict[str, Any]) -> None:
    """Put on the tape how the check `name` came out."""
    with failsafe("a check of a credential", scope.session):
        scope.session.keep_input(scope, Input(KIND, name, orjson.dumps(answer)))


def remaining(scope: Scope, name: str) -> list[dict[str, Any]]:
    """Return the recorded answer to the check that is made now, followed by the later ones of that name.

    A program may check one token against several keys, so the answers are taken in order.
    """
    found = every(scope, name)
    asked = scope.session.state(Progress).asked
    asked[name, scope.task] += 1
    return found[asked[name, scope.task] - 1 :]


def every(scope: Scope, name: str) -> list[dict[str, Any]]:
    """Return the task's recorded answers of that name, or if it has none, those of the other tasks."""
    found = scope.session.inputs(KIND, name)
    return [_parsed(each) for each in [each for each in found if each.task == scope.task] or found]


def _parsed(found: Input) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(answer := orjson.loads(found.content), dict):
            return answer
    return {}
