"""`otel-replay show`"""

from __future__ import annotations

from dataclasses import replace

import click

from otel_replay._cli.looking import source_option
from otel_replay._data.text import counted
from otel_replay._storage.sources import load
from otel_replay._viewer import captions, data, terminal
from otel_replay._viewer.transcript import read
from otel_replay.errors import UsageError
from otel_replay.tape import Outcome, Tape


@click.command()
@click.argument("trace", default="last")
@source_option
@click.option("--step", type=int, metavar="N", help="One step in full: its whole request and result.")
@click.option("--full", is_flag=True, help="Don't shorten long messages.")
@click.option("--timeline", is_flag=True, help="One line for each step.")
@click.option("--startup", is_flag=True, help="What the run's process did before its first run.")
@click.option("--json", "as_json", is_flag=True, help="The whole tape, or with --step that step, as JSON.")
def command(
    trace: str, source: str | None, step: int | None, full: bool, timeline: bool, startup: bool, as_json: bool
) -> None:
    """Print a run as a conversation and timeline, with only what each request added.

    TRACE is a trace id or the start of one, a link, a file, or `last` (the default).
    """
    tape = load(trace, source)
    where = captions.address(tape, trace, source)
    if startup:
        tape, where = _startup(tape), f"{where} --startup"
    transcript = read(tape)
    if step is None:
        terminal.emit(
            data.lines(transcript)
            if as_json
            else terminal.run(transcript, where, full=full, timeline=timeline)
        )
        return
    entry = next((entry for entry in transcript.entries if entry.step.number == step), None)
    if entry is None:
        raise UsageError(f"There is no step {step}: this run has {counted(len(tape), 'step')}.")
    if as_json:
        terminal.emit([data.dumps(data.step(entry), 2)])
    else:
        terminal.emit(terminal.step(transcript, entry, None if startup else where))


def _startup(tape: Tape) -> Tape:
    """Return a run's start-up as a run of its own, which has ended with its last step."""
    if tape.startup is None:
        raise UsageError("This run has no start-up: its process did nothing to record before it.")
    first = tape.startup.parts[0].tape
    end_ns = max((step.end_ns for step in first), default=first.start_ns)
    return replace(first, name=f"start-up of {tape.name}", outcome=Outcome(), end_ns=end_ns)
