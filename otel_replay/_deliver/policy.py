"""Decides how much of a run is exported, and whether the store keeps it. Nothing here has any effect.

Every step is written to the store as it ends, whatever is decided here, so a killed process loses none.
"""

from __future__ import annotations

from enum import Enum, auto

from otel_replay._settings import Keep


class Export(Enum):
    """What leaves the process when a step or run ends."""

    NOTHING = auto()
    SPAN_ONLY = auto()  # its name, times and token counts; the tape waits in the store
    SPAN_AND_TAPE = auto()  # and first all of the run that was held back


class Retention(Enum):
    """What becomes of a run's file in the store when the run ends."""

    KEEP = auto()
    UNTIL_EXPORTED = auto()
    REMOVE = auto()


def export(keep: Keep, *, sampled: bool, important: bool) -> Export:
    """Decide what leaves by a route. A run is `important` once it has failed or was asked to be kept."""
    if not (sampled or important):
        return Export.NOTHING
    return Export.SPAN_AND_TAPE if important or keep == "all" else Export.SPAN_ONLY


def retention(
    keep: Keep, *, has_route: bool, sampled: bool, important: bool, store_chosen: bool
) -> Retention:
    """Decide on a finished run's file. The store is chosen by naming it, or by `otel-replay run`."""
    if important:
        return Retention.KEEP
    if keep == "failures":
        return Retention.REMOVE
    if store_chosen or not has_route:
        return Retention.KEEP
    return Retention.UNTIL_EXPORTED if sampled else Retention.REMOVE
