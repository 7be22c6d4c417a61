"""Who is told of a replay that was not exact. The pytest plugin loads this, so it imports nothing else."""

from collections.abc import Callable

# Each is called with the summary of the report, whenever a `Player` prints one.
not_exact: list[Callable[[str], None]] = []
