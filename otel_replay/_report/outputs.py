"""Compares what a replay put out with what its recording did."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from itertools import zip_longest

from otel_replay._data.difference import Difference
from otel_replay._data.text import line
from otel_replay._redaction import placeholders
from otel_replay.tape import Failure, Output, OutputKind, Tape

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def differences(tape: Tape, now: list[Output], stdout: bool, error: Failure | None) -> Iterator[str]:
    """Yield a clause for each way in which the redacted outputs `now` are not shown to be the tape's.

    `stdout` says whether standard output is compared. `error` is what the replay ended with.
    """
    if stdout:
        yield from _printed(_text(tape.outputs), _text(now))
    yield from _files(_of(OutputKind.FILE, tape.outputs), _of(OutputKind.FILE, now))
    yield from _exceptions(tape, _of(OutputKind.EXCEPTION, now), error)


def hidden(what: str, recorded: bytes) -> list[str]:
    """Return a clause if `recorded`, the tape's copy of `what`, has lost a secret, and so proves nothing."""
    names = ", ".join(placeholders(recorded))
    return [f"{what} could not be compared in full: the tape has {names} for a secret"] if names else []


def _of(kind: OutputKind, outputs: list[Output]) -> list[Output]:
    return [output for output in outputs if output.kind is kind]


def _text(outputs: list[Output]) -> str:
    return "".join(output.content for output in _of(OutputKind.STDOUT, outputs))


def _printed(recorded: str, now: str) -> Iterator[str]:
    """Name the first line in which two standard outputs differ."""
    if recorded == now:
        yield from hidden("its standard output", recorded.encode())
        return
    old, new = recorded.splitlines(keepends=True), now.splitlines(keepends=True)
    pairs = enumerate(zip_longest(old, new, fillvalue=""), 1)
    number, (was, became) = next((number, pair) for number, pair in pairs if pair[0] != pair[1])
    if was.endswith("\n") == became.endswith("\n") or not (was and became):
        was, became = (text.removesuffix("\n") or ("(empty)" if text else "") for text in (was, became))
    windows = Difference((), was, became).windows()
    before, after = (
        f'"{window}"' if text else "nothing" for window, text in zip(windows, (was, became), strict=True)
    )
    how = "has its lines in another order from" if sorted(old) == sorted(new) else "differs at"
    yield f"its standard output {how} line {number:,}: was {before}, now {after}"


def _files(recorded: list[Output], now: list[Output]) -> Iterator[str]:
    """Name each file that the two runs did not change alike."""
    old, new = ({output.name: output for output in outputs} for outputs in (recorded, now))
    for name, either in (old | new).items():
        was, became = (side[name].content if name in side else "not changed" for side in (old, new))
        if was != became:
            yield f"the file {line(name, 120)} differs{_at(either)}: was {was}, now {became}"


def _exceptions(tape: Tape, now: list[Output], error: Failure | None) -> Iterator[str]:
    """Name the handled exceptions that only one of the two runs reported."""
    recorded = _of(OutputKind.EXCEPTION, tape.outputs)
    # The run's own failure is compared as its outcome. A step's error is the same on both sides, but a
    # library reports it only where it has come through the user's frames, and a replay skips a tool's.
    endings = {
        _identity(each.type, each.message) for each in (tape.outcome and tape.outcome.error, error) if each
    }
    of_steps = {_identity(step.error.type, step.error.message) for step in tape.steps if step.error}

    def only_in(outputs: list[Output], others: list[Output]) -> list[Output]:
        both = {_identity(other.name, other.content) for other in others} | endings
        # A library that is not loaded here, such as an instrumentation, can't have reported anything.
        return [
            output
            for output in outputs
            if (identity := _identity(output.name, output.content)) not in both
            and not (output.source and (identity in of_steps or output.source not in sys.modules))
        ]

    gone, new = only_in(recorded, now), only_in(now, recorded)
    for was, became in zip_longest(gone, new):
        if was and became:
            before, after = Difference((), _named(was), _named(became)).windows()
            yield f"it handled another exception{_at(became)}: was {before}, now {after}"
        elif became:
            yield f"it handled an exception that the recording did not{_at(became)}: {_named(became)}"
        else:
            yield f"the recording handled an exception that it did not{_at(was)}: {_named(was)}"
    if not (gone or new):
        yield from hidden(
            "an exception that it handled", " ".join(each.content for each in recorded).encode()
        )


def _identity(name: str, message: str) -> tuple[str, str]:
    """Return what an exception is compared by: its class, and its message without objects' addresses."""
    return name, _ADDRESS.sub("", message)


def _named(output: Output) -> str:
    return str(Failure(output.name, output.content))


def _at(output: Output) -> str:
    return f" ({output.site})" if output.site else ""
