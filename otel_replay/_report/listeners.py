"""Who is told how replays go. The pytest plugin loads this, so it imports nothing else."""

from collections.abc import Callable

# Each is called with the summary of the report, whenever a `Player` prints one.
not_exact: list[Callable[[str], None]] = []
# Each is called with a run's trace id and an exception that the run has handled and reported.
handled: list[Callable[[str, Exception], None]] = []
# Each is called with a replay's trace id when its program has come to its end without an exception.
ended_quietly: list[Callable[[str], None]] = []
