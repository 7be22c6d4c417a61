"""`otel-replay show`"""

from __future__ import annotations

import click

from otel_replay._cli.looking import source_option
from otel_replay._data.text import counted
from otel_replay._storage.sources import load
from otel_replay._viewer import captions, data, terminal
from otel_replay._viewer.transcript import read
from otel_replay.errors import UsageError


@click.command()
@click.argument("trace", default="last")
@source_option
@click.option("--step", type=int, metavar="N", help="One step in full: its whole request and result.")
@click.option("--full", is_flag=True, help="Don't shorten long messages.")
@click.option("--timeline", is_flag=True, help="One line for each step.")
@click.option("--json", "as_json", is_flag=True, help="The whole tape, or with --step that step, as JSON.")
def command(
    trace: str, source: str | None, step: int | None, full: bool, timeline: bool, as_json: bool
) -> None:
    """Print a run as a conversation and timeline, with only what each request added.

    TRACE is a trace id or the start of one, a link, a file, or `last` (the default).
    """
    tape = load(trace, source)
    transcript, where = read(tape), captions.address(tape, trace, source)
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
    terminal.emit([data.dumps(data.step(entry), 2)] if as_json else terminal.step(transcript, entry, where))
