"""The tape as span attributes: the only code that knows their names, version, compression and chunks.

docs/format.md describes the format.
"""

from otel_replay._wire.pieces import (
    LONGEST_PIECE,
    OUTCOME_ATTRIBUTE,
    PIECES_A_SPAN,
    RUN_ATTRIBUTE,
    STEPS_ATTRIBUTE,
    is_tape,
    spread,
)
from otel_replay._wire.reading import RunSpans, runs
from otel_replay._wire.writing import Event, Writer, nest

__all__ = [
    "LONGEST_PIECE",
    "OUTCOME_ATTRIBUTE",
    "PIECES_A_SPAN",
    "RUN_ATTRIBUTE",
    "STEPS_ATTRIBUTE",
    "Event",
    "RunSpans",
    "Writer",
    "is_tape",
    "nest",
    "runs",
    "spread",
]
