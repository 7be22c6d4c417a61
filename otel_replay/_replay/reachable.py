"""Which of a tape's steps a replay comes to, given that it skips most tools with all that is inside them."""

from __future__ import annotations

from otel_replay._data.tasks import root_of
from otel_replay._replay.options import Options
from otel_replay.tape import Step, Tape


def reachable_steps(tape: Tape, options: Options) -> tuple[list[Step], dict[str, int]]:
    """Return the steps that a replay can reach, and by its body's task the number of each tool that runs.

    Only the tools that are stepped into run. The run's own code counts as tool 0, whose task is "".
    """
    steps, levels, entered = [], {"": 0}, {0}
    for step in tape.steps:
        if step.parent in entered and (step.parent or not root_of(step.task)):
            steps.append(step)
            if options.steps_into(step):
                levels[step.inner] = step.number
                entered.add(step.number)
    return steps, levels


def tool_bodies(tape: Tape, reachable: list[Step]) -> dict[int, list[str]]:
    """Return, by the number of a reachable tool, its body and those of the tools that are skipped with it."""
    outermost = {step.number: step.number for step in reachable}
    bodies: dict[int, list[str]] = {}
    for step in tape.steps:
        if step.inner:
            number = outermost.setdefault(step.number, outermost.get(step.parent, 0))
            bodies.setdefault(number, []).append(step.inner)
    return bodies
