"""`otel-replay view`"""

from __future__ import annotations

import os
import tempfile
import webbrowser
from pathlib import Path

import click

from otel_replay._cli.looking import source_option, write
from otel_replay._data.text import line
from otel_replay._storage.sources import load
from otel_replay._storage.sources.progress import say
from otel_replay._viewer import captions
from otel_replay._viewer.page import page
from otel_replay._viewer.transcript import read


@click.command()
@click.argument("trace", default="last")
@click.argument("other", required=False)
@source_option
@click.option("-o", "--output", metavar="FILE", help="Keep the page here; `-` is standard output.")
@click.option("--open/--no-open", "launch", default=None, help="Open it. Default: unless --output is given.")
def command(
    trace: str, other: str | None, source: str | None, output: str | None, launch: bool | None
) -> None:
    """Open a run in the browser, or two side by side.

    The page is one file that uses no network. It holds all that the run saw, so only you can read it.
    """
    runs = []
    for name in [trace, other] if other else [trace]:
        tape = load(name, source)
        runs.append((read(tape), captions.address(tape, name, source)))
    html = page(runs).encode()
    if output is None:
        descriptor, output = tempfile.mkstemp(".html", f"otel-replay-{runs[0][0].tape.trace_id[:8]}-")
        os.close(descriptor)
        launch = launch is not False
    write(output, html, trace, other, source)
    if output != "-":
        click.echo(line(output, 4096))
        if launch and not webbrowser.open(Path(output).resolve().as_uri()):
            say("No browser was found. Open that file in one.")
