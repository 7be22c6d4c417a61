"""Exceptions, results and outputs in the form that a tape keeps and a replay compares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary.faults import failsafe
from otel_replay._boundary.session import Session
from otel_replay._data.signals import from_signal_handler
from otel_replay._redaction import Redactor
from otel_replay.tape import Failure, Outcome, Output, OutputKind

NO_RESULT: Any = object()

before_outputs: list[Callable[[Session], None]] = []  # each is called as a run ends, before `outputs`

_LONGEST_MESSAGE = 2000  # the stored exception has all of it


def message(error: BaseException) -> str:
    """Return an exception's message, which is empty if it can't be printed."""
    try:
        return str(error)
    except Exception as unprintable:
        if from_signal_handler(unprintable):
            raise
        return ""


def failure(error: BaseException) -> Failure:
    """Describe an exception for a tape. It is not redacted yet."""
    return Failure(type(error).__qualname__, message(error), codec.dumps(error))


def redacted(error: Failure, redactor: Redactor) -> Failure:
    """Return the failure without its secrets, and with a long message cut."""
    stored = redactor.data(error.stored)
    return Failure(error.type, redactor.text(error.message)[:_LONGEST_MESSAGE], stored)


def is_failure(error: BaseException | None) -> bool:
    """Tell whether `error` fails a run. A clean exit and the closing of a generator do not."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None and not isinstance(error, GeneratorExit)


def outcome(error: BaseException | None, failed: bool, result: Any, redactor: Redactor) -> Outcome:
    """Describe how a run ended, redacted. `result` is `NO_RESULT` unless a function returned it."""
    if error is not None and is_failure(error):
        return Outcome(True, redacted(failure(error), redactor))
    return Outcome(failed, None, None if result is NO_RESULT else redactor.data(codec.key(result)))


def outputs(session: Session) -> list[Output]:
    """Return all that a run which is ending has put out. It is not redacted yet."""
    found: list[Output] = []
    for prepare in before_outputs:
        with failsafe("what the program put out", session):
            prepare(session)
    for state in list(session.states.values()):
        if hasattr(state, "outputs"):
            with failsafe("what the program put out", session):
                found += state.outputs()
    return found


def redacted_outputs(found: list[Output], redactor: Redactor) -> list[Output]:
    """Return the outputs without their secrets, and with long messages of exceptions cut."""
    clean = []
    for each in found:
        name, content = (redactor.text(_encodable(text)) for text in (each.name, each.content))
        longest = _LONGEST_MESSAGE if each.kind is OutputKind.EXCEPTION else None
        clean.append(Output(each.kind, name, content[:longest], each.site, each.source))
    return clean


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
