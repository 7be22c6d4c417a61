"""Record an AI agent's runs as OpenTelemetry spans, and replay them exactly from a trace id.

PYTEST_DONT_REWRITE
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_replay.codec import register_codec
    from otel_replay.errors import Diverged, OtelReplayError, Refused, ReplayError
    from otel_replay.instrumenting import current_trace_id, instrument, uninstrument
    from otel_replay.player import Player, load, replay
    from otel_replay.recorder import Recorder, record
    from otel_replay.tape import Tape
    from otel_replay.tools import tool

__all__ = [
    "Diverged",
    "OtelReplayError",
    "Player",
    "Recorder",
    "Refused",
    "ReplayError",
    "Tape",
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
    "codec": ("register_codec",),
    "errors": ("Diverged", "OtelReplayError", "Refused", "ReplayError"),
    "instrumenting": ("current_trace_id", "instrument", "uninstrument"),
    "player": ("Player", "load", "replay"),
    "recorder": ("Recorder", "record"),
    "tape": ("Tape",),
    "tools": ("tool",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
