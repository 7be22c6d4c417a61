"""Judges a replay that has run its course."""

from __future__ import annotations

import re

from otel_replay._data.text import counted
from otel_replay._redaction import csrf, has_placeholder, placeholders
from otel_replay._redaction.placeholder_text import PLACEHOLDER, PRESENTED
from otel_replay._redaction.tokens import stripped_in, without_claims
from otel_replay._report import divergence, outputs
from otel_replay._report.report import Report
from otel_replay.errors import Diverged, OtelReplayError, TapeEnded
from otel_replay.tape import Outcome, RunKind, Step, Tape

# The two columns of every Django user. A replay is told if the program reads the first of them.
_USERS_PASSWORD = re.compile(rb'"password":"%b"(?=\}?,\{?"last_login":)' % PLACEHOLDER.pattern)


def is_the_programs(error: BaseException | None, tape: Tape) -> bool:
    """Tell whether the program itself ended the run, and not Ctrl-C, the debugger or a skipped test."""
    name = type(error).__qualname__
    if tape.outcome and tape.outcome.error and tape.outcome.error.type == name:
        return True
    return error is None or (isinstance(error, Exception | SystemExit) and name != "BdbQuit")


def judge(tape: Tape, report: Report, now: Outcome, strict: bool) -> OtelReplayError | None:
    """Return the error that the replay ends with, if any. What it tolerates goes into `report`."""
    found = []
    if tape.outcome and not _same(tape, tape.outcome, now, report):
        found.append(divergence.other_outcome(tape, now))
    if report.unused:
        # An unexpected exception explains the unused steps; otherwise they are the first misstep.
        found.insert(len(found) if now.error else 0, divergence.left_unused(tape, report.unused))
    if strict and found:
        report.divergences += found[1:]
        return Diverged(str(found[0]), found[0])
    report.divergences += found
    return None if tape.closed or report.live else tape_ended(tape)


def _same(tape: Tape, recorded: Outcome, now: Outcome, report: Report) -> bool:
    """Tell whether two outcomes agree. Another message of the same exception only goes in `report`."""
    if recorded.error and now.error:
        if recorded.error.type == now.error.type and recorded.error.message != now.error.message:
            report.inexact.append(
                f"its {now.error.type} has another message: it was {recorded.error.message}"
            )
        report.inexact += outputs.hidden("its exception", recorded.error.message.encode(errors="replace"))
        return recorded.error.type == now.error.type
    if now.error:
        # A span that ended in error, or a process seen from inside, does not always show its exception.
        return tape.kind is not RunKind.BLOCK and (recorded.failed or now.error.type == "SystemExit")
    if recorded.error:
        return False
    if recorded.result is None or now.result is None:
        return True
    report.inexact += outputs.hidden("its result", recorded.result)
    if without_claims(recorded.result) != without_claims(now.result):
        return False
    report.inexact += other_claims("its result", recorded.result, now.result)
    return True


def other_claims(what: str, recorded: bytes, now: bytes) -> list[str]:
    """Return a clause if two redacted copies of `what` differ in their JWTs.

    That is no divergence, since a token's id often comes from `secrets`, which is not recorded.
    """
    differ = stripped_in(recorded) != stripped_in(now)
    return [f"a token in {what} is not the recorded one"] if differ else []


def compared(tape: Tape, now: Outcome, stdout: bool) -> list[str]:
    """Return what a replay that ended with `now` is compared in. `stdout` says whether that is among it."""
    if tape.outcome is None:
        return ["steps"]
    if tape.kind in (RunKind.PROCESS, RunKind.COMMAND):
        ending = "exit status"
    else:
        ending = "result" if tape.outcome.result is not None and now.result is not None else "exception"
    if tape.format == 1:
        return ["steps", f"{ending} (a tape of format 1 holds no output, files or handled exceptions)"]
    files = [] if "files" in tape.excluded else ["files written"]
    return ["steps", ending, *(["standard output"] if stdout else []), *files, "handled exceptions"]


def tape_ended(tape: Tape) -> TapeEnded:
    """Return the error for a replay that has come to the end of a tape that was never closed."""
    return TapeEnded(
        f"The tape of trace {tape.trace_id} stops after {counted(len(tape), 'step')}, and the replay "
        "followed it that far. It was never closed: the process was killed or is still running, or the "
        "pipeline lost the run's last spans."
    )


def note_redactions(report: Report, step: Step) -> None:
    """List a step that holds a placeholder. In a result, unlike a header, it makes the replay inexact."""
    result = b"".join(step.parts[step.http :]) + step.changed + (step.error.stored if step.error else b"")
    if names := ", ".join(_missed(step, result)):
        report.inexact.append(f"the result of step {step.number} holds {names} in place of a secret")
    elif not has_placeholder(b"".join(step.parts[: step.http]) + result):
        return
    report.redacted.append(step.number)


def _missed(step: Step, result: bytes) -> list[str]:
    """Return the placeholders in a step's result that stand for something which the program may miss."""
    if not has_placeholder(result):
        return []
    result = csrf.left_out(result)
    if step.kind != "sql":
        return placeholders(result)
    # A row that was looked up by the request's credential, or by a new session's key, only gives that back.
    asked_by = {
        name
        for name in placeholders(step.body)
        if name.encode().startswith(PRESENTED) or f'"session_key":"{name}"'.encode() in result
    }
    return [name for name in placeholders(_USERS_PASSWORD.sub(b"", result)) if name not in asked_by]
