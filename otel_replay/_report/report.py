"""What a replay has to say for itself."""

from __future__ import annotations

from dataclasses import dataclass, field

from otel_replay._data.text import counted, line
from otel_replay._report.divergence import Divergence
from otel_replay.tape import Step

_MOST_LINES = 8


@dataclass
class Report:
    trace_id: str
    steps: int  # on the tape, not counting those inside tools that the replay skips
    served: list[int] = field(default_factory=list)  # the steps that came from the tape
    live: list[Step] = field(default_factory=list)  # the calls that ran for real
    unused: list[Step] = field(default_factory=list)
    divergences: list[Divergence] = field(default_factory=list)  # the tolerated ones too
    inexact: list[str] = field(default_factory=list)  # every other way in which it was not exact
    redacted: list[int] = field(default_factory=list)  # steps whose result or headers hold a placeholder
    saved_as: str | None = None  # the new trace of a replay that went live

    @property
    def exact(self) -> bool:
        return not (self.live or self.divergences or self.inexact)

    def __str__(self) -> str:
        served = f"{len(self.served):,} of {counted(self.steps, 'step')} from the tape"
        if self.exact:
            return f"Replayed {self.trace_id} exactly: {served}."
        live = f", {len(self.live)} live" if self.live else ""
        lines = [f"Replayed {self.trace_id}, not exact: {served}{live}."]
        for reasons in (
            [f"step {step.number} ran live: {step.label}" for step in self.live],
            [found.summary for found in self.divergences],
            self.inexact,
        ):
            lines += [f"  - {line(reason, 300)}" for reason in reasons[:_MOST_LINES]]
            if len(reasons) > _MOST_LINES:
                lines.append(f"  - and {len(reasons) - _MOST_LINES} more")
        if self.saved_as:
            lines.append(f"Saved as a new trace: {self.saved_as}")
        return "\n".join(lines)
