"""Record an AI agent's runs as OpenTelemetry spans, and replay them exactly from a trace id.

PYTEST_DONT_REWRITE
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_replay._api.instrument import current_trace_id, instrument, uninstrument
    from otel_replay._api.player import Player, load, replay
    from otel_replay._api.recorder import Recorder, record
    from otel_replay._api.tool import tool
    from otel_replay._codec import register_codec
    from otel_replay._report.divergence import Divergence
    from otel_replay._report.report import Report
    from otel_replay.errors import (
        AmbiguousTrace,
        DamagedTape,
        Diverged,
        LimitExceeded,
        MalformedTraceId,
        MissingSpans,
        NewerFormat,
        NoTape,
        OtelReplayError,
        Refused,
        ReplayError,
        SourceError,
        TapeEnded,
        TraceNotFound,
        Unstorable,
        UsageError,
    )
    from otel_replay.tape import Step, Tape

__all__ = [
    "AmbiguousTrace",
    "DamagedTape",
    "Diverged",
    "Divergence",
    "LimitExceeded",
    "MalformedTraceId",
    "MissingSpans",
    "NewerFormat",
    "NoTape",
    "OtelReplayError",
    "Player",
    "Recorder",
    "Refused",
    "ReplayError",
    "Report",
    "SourceError",
    "Step",
    "Tape",
    "TapeEnded",
    "TraceNotFound",
    "Unstorable",
    "UsageError",
    "current_trace_id",
    "instrument",
    "load",
    "record",
    "register_codec",
    "replay",
    "tool",
    "uninstrument",
]

# Imported on first use, so that the CLI starts quickly and the pytest plugin costs nothing until used.
_HOMES = {
    "_api.instrument": ("current_trace_id", "instrument", "uninstrument"),
    "_api.player": ("Player", "load", "replay"),
    "_api.recorder": ("Recorder", "record"),
    "_api.tool": ("tool",),
    "_codec": ("register_codec",),
    "_report.divergence": ("Divergence",),
    "_report.report": ("Report",),
    "errors": (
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
    ),
    "tape": ("Step", "Tape"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
