"""`otel-replay export`"""

from __future__ import annotations

import click

from otel_replay._cli.looking import source_option, write
from otel_replay._data.text import counted, line
from otel_replay._storage import export_file
from otel_replay._storage.sources.finding import find
from otel_replay._storage.sources.progress import say


@click.command()
@click.argument("trace")
@click.argument("file", required=False)
@source_option
@click.option("-o", "--output", metavar="FILE", help="The same as FILE.")
def command(trace: str, file: str | None, source: str | None, output: str | None) -> None:
    """Write one run to one small file, to share or to commit as a test.

    FILE is by default named after the trace, and `-` is standard output. Every command takes the file
    in place of a trace id. Secrets were removed as the run was recorded; all else that it saw is in it.
    """
    if file and output:
        raise click.UsageError("Name the file once, as FILE or with --output.")
    found = find(trace, source)
    tape, data = found.tape, export_file.dumps(found.run)
    output = output or file or tape.trace_id[:12] + export_file.SUFFIX
    write(output, data, trace, source)
    if not tape.closed:
        say("This run is unfinished, so a replay of it stops where it does.")
    if output != "-":
        say(f"exported {counted(len(tape), 'step')} in {len(data) / 1000:,.1f} kB")
        click.echo(line(output, 4096))
