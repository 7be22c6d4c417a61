"""`otel-replay run`: record a program with no change to its code."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from otel_replay._cli import commands, launch
from otel_replay.errors import UsageError

_INSTEAD = "Name a plain Python command, or call otel_replay.instrument() in the program."


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--verify",
    is_flag=True,
    help="Then replay the run under the guard, and list what keeps it from being exact. "
    "The exit status is 3 if anything does.",
)
def command(program: tuple[str, ...], verify: bool) -> None:
    """Record a Python program, with no change to its code.

    The whole process is one run. It is written to the local store, and sent wherever the program or
    the OTEL_EXPORTER_OTLP_* settings send spans. Its trace id is printed on stderr.

    \b
      otel-replay run -- python agent.py "Tidy up the old records"
      otel-replay run -- uv run -m agent
      otel-replay run --verify -- python agent.py
    """
    if not program:
        raise UsageError("Name the program to record, as in: otel-replay run -- python agent.py")
    commands.check_found(program)
    # The order of a set depends on the seed, and only a seed that is known can be restored.
    seed = os.environ.get("PYTHONHASHSEED", "")
    seed = seed if launch.is_seed(seed) else str(int.from_bytes(os.urandom(4)) or 1)
    plan = {"mode": "run", "command": program, "directory": os.getcwd()}
    if commands.is_python(program):
        if hazard := commands.hazard(program):
            raise UsageError(f"This command cannot be recorded: {hazard}.\n{_INSTEAD}")
        if not verify:
            launch.become(program, launch.environment(plan, seed))
    if not verify:
        launch.end_as(_record(program, plan, seed)[1])

    from otel_replay._cli import verify as verifying

    with verifying.watching_for_stop() as was_stopped:
        traces, status = _record(program, plan, seed)
        stopped = was_stopped()
    launch.end_as(verifying.verify(traces, status, stopped) if traces else status)


def _record(program: tuple[str, ...], plan: dict[str, Any], seed: str) -> tuple[list[str], int]:
    """Run the program as a child and announce its runs. Return their traces, and the status to end with."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="otel-replay-") as folder:
        status = launch.supervise(program, launch.environment(plan | {"folder": folder}, seed))
        if Path(folder, "refused").exists():  # the program's process has said why
            return [], UsageError.exit_status
        traces = [path.read_text() for path in sorted(Path(folder).glob("*.started"), key=os.path.getmtime)]
    traces = _drop_empty_runs(traces)
    for trace_id in traces:
        launch.announce(trace_id)
    if not traces:
        why = commands.hazard(program) or "it started no Python that loaded otel-replay"
        launch.say(f"Nothing was recorded of `{commands.shown(program)}`: {why}.\n{_INSTEAD}")
    return traces, status if traces else status or UsageError.exit_status


def _drop_empty_runs(traces: list[str]) -> list[str]:
    """Delete the empty runs of a script's other Pythons, which would hide the agent's. Return the rest."""
    if len(traces) < 2:
        return traces
    from otel_replay._storage.sources.files import Files
    from otel_replay._storage.sources.listing import summaries
    from otel_replay._storage.store import Store

    paths = {trace_id: Store().paths(trace_id) for trace_id in traces}
    runs = [run for files in paths.values() for run in summaries(Files(files, "the store").spans())]
    empty = {run.trace_id for run in runs if run.closed and not (run.steps or run.failed)}
    if len(empty) == len(traces):
        return traces
    for trace_id in empty:
        for path in paths[trace_id]:
            path.unlink(missing_ok=True)
    return [trace_id for trace_id in traces if trace_id not in empty]
