"""`otel-replay diff`"""

from __future__ import annotations

import sys

import click

from otel_replay._cli.looking import source_option
from otel_replay._storage.sources import load
from otel_replay._viewer import terminal
from otel_replay._viewer.comparison import compare
from otel_replay._viewer.transcript import read


@click.command()
@click.argument("a")
@click.argument("b")
@source_option
@click.option("--all", "everything", is_flag=True, help="List the equal steps too.")
def command(a: str, b: str, source: str | None, everything: bool) -> None:
    """Align the steps of two runs and show the first divergence. Exits with 1 if they differ."""
    one, other = read(load(a, source)), read(load(b, source))
    compared = compare(one, other)
    terminal.emit(terminal.comparison(one, other, compared, everything=everything))
    sys.exit(1 if compared.first else 0)
