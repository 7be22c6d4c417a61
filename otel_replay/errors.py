"""Every error that otel-replay raises, each with the exit status that the CLI gives it."""

from __future__ import annotations

from typing import Any


class OtelReplayError(Exception):
    """The base of all our errors. The message says what happened and what to do next."""

    exit_status = 4


class UsageError(OtelReplayError):
    """An argument or setting that cannot be right."""

    exit_status = 2


class MalformedTraceId(UsageError):
    """Text that is no trace id, link or file."""


class AmbiguousTrace(UsageError):
    """A name that fits several runs. The message lists them."""


class TraceNotFound(OtelReplayError):
    """The source has no such trace."""


class SourceError(OtelReplayError):
    """A file or back end that cannot be read."""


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
    """A replay that could not follow its tape."""

    exit_status = 3


class Diverged(ReplayError):
    """The program did something other than what was recorded. `divergence` has the facts as data."""

    def __init__(self, message: str, divergence: Any = None) -> None:
        super().__init__(message)
        self.divergence = divergence


class Refused(ReplayError):
    """The guard stopped a side effect that the tape does not cover."""


class Unstorable(ReplayError):
    """A recorded value whose type could not be stored, or cannot be rebuilt here."""


class Abort(BaseException):
    """Carries `error` out through the program, past the `except Exception` of clients and agents.

    The replay remembers the error and raises it where it ends, even if this is swallowed.
    """

    def __init__(self, error: OtelReplayError) -> None:
        super().__init__(str(error))
        self.error = error
