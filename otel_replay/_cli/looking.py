"""What the commands that look at runs share."""

from __future__ import annotations

import os

import click

from otel_replay._storage.export_file import write_private
from otel_replay.errors import UsageError

source_option = click.option(
    "--from",
    "source",
    metavar="SOURCE",
    help="A back end's URL, a file or a folder. Default: the local store, then OTEL_REPLAY_SOURCE.",
)


def write(output: str, data: bytes, *inputs: str | None) -> None:
    """To a file, or for "-" to stdout."""
    if output == "-":
        click.echo(data, nl=False)
        return
    for name in inputs:
        if name and os.path.isfile(name) and os.path.isfile(output) and os.path.samefile(name, output):
            raise UsageError(f"{output!r} is the file being read. Name another with --output.")
    write_private(output, data)
