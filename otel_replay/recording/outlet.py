"""Where one run's finished spans go."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from otel_replay import wire
from otel_replay.recording.settings import Settings
from otel_replay.spans import Span
from otel_replay.store import RunFile, otlp_line

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext


class Outlet:
    def __init__(self, settings: Settings, *, parent: SpanContext | None = None, local: bool = False) -> None:
        self.trace_id = f"{parent.trace_id:032x}" if parent else os.urandom(16).hex()
        self.parent_id = f"{parent.span_id:016x}" if parent else None
        self.run_id = self.new_id()
        self.piece_length = wire.LONGEST_PIECE
        self._file = RunFile(settings.store, time.time_ns(), self.trace_id, self.run_id)
        self._held: list[bytes] | None = None

    def new_id(self) -> str:
        return os.urandom(8).hex()

    def send(self, span: Span, pieces: list[str]) -> None:
        line = otlp_line(wire.spread(span, pieces, 128, self.new_id))
        if self._held is None:
            self._file.append(line)
        else:
            self._held.append(line)

    def close(self, span: Span, pieces: list[str], failed: bool) -> None:
        self.send(span, pieces)
        self._file.settle("failed" if failed else "ok")

    def hold(self) -> None:
        self._held = []

    def keep(self) -> None:
        held, self._held = self._held, None
        if held:
            self._file.append(b"".join(held))

    def activate(self) -> None:
        pass

    def deactivate(self) -> None:
        pass
