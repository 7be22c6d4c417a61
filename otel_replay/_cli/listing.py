"""`otel-replay list`"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime, timedelta

import click

from otel_replay._cli.looking import source_option
from otel_replay._data.spans import RunSummary
from otel_replay._data.text import line
from otel_replay._storage.sources import list_runs
from otel_replay._storage.sources.progress import say
from otel_replay._viewer import terminal
from otel_replay._viewer.values import duration, moment

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _time(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    """Parse an option that gives an age or a date."""
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
            return datetime.now().astimezone() - timedelta(**{_UNITS[age[2]]: float(age[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is not a time. Give an age such as 30m, 2h or 7d, or a date such as 2026-03-01T14:30."
        ) from None


@click.command()
@source_option
@click.option("--failed", is_flag=True, help="Only runs that failed.")
@click.option("--name", metavar="TEXT", help="Only runs with this in their name, in any case.")
@click.option("--since", metavar="TIME", callback=_time, help="Only runs started since: 2h, 7d, 2026-03-01.")
@click.option("--until", metavar="TIME", callback=_time, help="Only runs started before.")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True, help="How many.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def command(
    source: str | None,
    failed: bool,
    name: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    as_json: bool,
) -> None:
    """List recent runs, the newest first."""
    runs = list_runs(source, limit=limit + 1, failed=failed, name=name, since=since, until=until)
    if as_json:
        click.echo(json.dumps([asdict(run) for run in runs[:limit]], indent=2))
    elif runs:
        terminal.emit(_table(runs[:limit], Counter(run.trace_id for run in runs)))
        if runs[limit:]:
            say("There are older runs: raise --limit to see them.")
    elif source or failed or name or since or until:
        say("No runs match.")
    else:
        say("No runs yet. Record one with `otel-replay run -- python agent.py`, or try `otel-replay demo`.")


def _table(runs: list[RunSummary], traces: Counter[str]) -> Iterator[str]:
    """Yield a heading and a line for each run. A trace with several runs shows their ids too."""
    ids = [f"{run.trace_id}:{run.run_id[:6]}" if traces[run.trace_id] > 1 else run.trace_id for run in runs]
    states = ["failed" if run.failed else "ok" if run.closed else "unfinished" for run in runs]
    wide, long = max(map(len, ids)), max(6, *map(len, states))
    services = len({run.service for run in runs}) > 1
    yield terminal.dim(f"{'TRACE':{wide}}  {'STARTED':19}  {'RESULT':{long}}  STEPS  {'TOOK':>9}  NAME")
    for run, trace, state in zip(runs, ids, states, strict=True):
        service = terminal.dim(f"  {line(run.service, 60)}") if services else ""
        yield (
            f"{trace:{wide}}  {moment(run.start_ns):19}  {terminal.state(state.ljust(long))}  {run.steps:5}  "
            f"{duration(run.end_ns - run.start_ns):>9}  {line(run.name, 100)}{service}"
        )
