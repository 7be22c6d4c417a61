"""Every error that otel-replay raises, each with the exit status that the CLI gives it."""

from __future__ import annotations

from typing import Any

__all__ = [
    "AmbiguousTrace",
    "DamagedTape",
    "Diverged",
    "LimitExceeded",
    "MalformedTraceId",
    "MissingSpans",
    "NewerFormat",
    "NoTape",
    "OtelReplayError",
    "Refused",
    "ReplayError",
    "SourceError",
    "TapeEnded",
    "TraceNotFound",
    "Unstorable",
    "UsageError",
]


class OtelReplayError(Exception):
    """The base of all our errors. The message says what happened and what to do next.

    Attributes:
        exit_status: The status with which the `otel-replay` command ends on this error: 2 for a
            `UsageError`, 3 for a `ReplayError`, and 4 for any other.
    """

    exit_status = 4


class UsageError(OtelReplayError):
    """An argument or a setting is wrong. The message says what is accepted."""

    exit_status = 2


class MalformedTraceId(UsageError):
    """The text given for a trace is no trace id, link or file name."""


class AmbiguousTrace(UsageError):
    """The name given for a trace fits several runs. The message lists them."""


class TraceNotFound(OtelReplayError):
    """The source has no such trace."""


class SourceError(OtelReplayError):
    """A file or a back end can't be read, or its answer makes no sense."""


class NoTape(OtelReplayError):
    """The trace exists but holds no replay data."""


class DamagedTape(OtelReplayError):
    """Part of the tape was cut, altered or lost on its way."""


class MissingSpans(DamagedTape):
    """Part of the tape is absent: it was dropped, or is still on its way."""


class LimitExceeded(DamagedTape):
    """The trace is larger or deeper than the documented limits."""


class NewerFormat(OtelReplayError):
    """The tape was written by a later release."""


class TapeEnded(OtelReplayError):
    """The replay reached the end of a tape that was never closed."""


class ReplayError(OtelReplayError):
    """A replay could not follow its tape. This is the base of `Diverged`, `Refused` and `Unstorable`."""

    exit_status = 3


class Diverged(ReplayError):
    """The program did something other than what was recorded.

    Args:
        message: The report: what differs, where, and what to do next.
        divergence: The same facts as data.

    Attributes:
        divergence: The `Divergence` that the message was made from.
    """

    def __init__(self, message: str, divergence: Any = None) -> None:
        super().__init__(message)
        self.divergence = divergence


class Refused(ReplayError):
    """The replay stopped a side effect that the tape does not cover. The message says how to allow it."""


class Unstorable(ReplayError):
    """The replay needs a value that could not be stored when recording, or can't be rebuilt here.

    Return plain data in its place, or use `register_codec`, and record again.
    """


class Abort(BaseException):
    """Carries `error` out through the program, past the `except Exception` of clients and agents.

    The replay remembers the error and raises it where it ends, even if this is swallowed.
    """

    def __init__(self, error: OtelReplayError) -> None:
        super().__init__(str(error))
        self.error = error
