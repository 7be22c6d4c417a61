"""The account of one replay that the user reads."""

from __future__ import annotations

from dataclasses import dataclass, field

from otel_replay._data.text import counted, line
from otel_replay._report.divergence import Divergence, since
from otel_replay.tape import Step

_MOST_LINES = 8


@dataclass
class Report:
    """How closely one replay followed its tape. `str()` says it in a few lines.

    Attributes:
        trace_id: The trace that was replayed.
        steps: How many steps the tape has, not counting those inside tools that the replay skips.
        served: The numbers of the steps that were taken from the tape, in the order of the calls.
        live: The calls that ran for real.
        unused: The recorded steps that the program never asked for.
        divergences: Every departure from the tape, also those that the replay tolerated.
        inexact: Every other reason why the replay was not exact, each as a clause.
        redacted: The numbers of the steps whose result or headers hold a placeholder for a secret.
        compared: What was compared with the recording, such as "steps" and "standard output".
        changes: What is not here as it was in the recording, such as the code, a prompt file or a variable,
            each as a clause. None of it makes a replay inexact, but it is the likely cause if one is.
        guard: Which guard was in force, as a phrase.
        saved_as: The id of the new trace, if the replay went live or had a result replaced.
    """

    trace_id: str
    steps: int
    served: list[int] = field(default_factory=list)
    live: list[Step] = field(default_factory=list)
    unused: list[Step] = field(default_factory=list)
    divergences: list[Divergence] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)
    redacted: list[int] = field(default_factory=list)
    saved_as: str | None = None
    compared: list[str] = field(default_factory=list)
    guard: str = "Python's guard"
    changes: list[str] = field(default_factory=list)

    @property
    def exact(self) -> bool:
        """True if nothing ran live, nothing diverged and there is no other reason against it."""
        return not (self.live or self.divergences or self.inexact)

    @property
    def summary(self) -> str:
        """Whether the replay was exact, and a line for each reason why not, without the trace's id."""
        served = f"{len(self.served):,} of {counted(self.steps, 'step')} from the tape"
        if self.exact:
            return f"exactly: {served}."
        live = f", {len(self.live)} live" if self.live else ""
        lines = [f"not exact: {served}{live}."]
        for reasons in (
            [f"step {step.number} ran live: {step.label}" for step in self.live],
            [found.summary for found in self.divergences],
            self.inexact,
        ):
            lines += [f"  - {line(reason, 300)}" for reason in reasons[:_MOST_LINES]]
            if len(reasons) > _MOST_LINES:
                lines.append(f"  - and {len(reasons) - _MOST_LINES} more")
        return "\n".join(lines)

    def __str__(self) -> str:
        text = f"Replayed {self.trace_id}{'' if self.exact else ','} {self.summary}"
        if self.changes:
            text += f"\n  {since(self.changes)}"
        if self.compared:
            text += f"\n  Compared: {', '.join(self.compared)}.\n  In force: {self.guard}."
        return f"{text}\nSaved as a new trace: {self.saved_as}" if self.saved_as else text
