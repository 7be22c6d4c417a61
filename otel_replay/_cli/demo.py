"""`otel-replay demo`: catch a rare failure, then replay it with the model switched off."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

import click

import otel_replay
from otel_replay._data.text import counted
from otel_replay._storage.store import Store
from otel_replay.demo import agent
from otel_replay.demo.model import StandInModel
from otel_replay.errors import ReplayError

_REPLAYS = 3


@click.command()
def command() -> None:
    """Catch a small agent's rare failure, then replay it.

    Needs no key and no network: the model is a scripted stand-in on loopback, and the records are a
    table in memory. The runs are kept in the local store, to try the other commands on.
    """
    _heading("1. An agent deletes expired trials. Now and then it deletes the wrong records.")
    _note("Its model is a scripted stand-in on this machine, not a real one. Every run is recorded.")
    with StandInModel() as model:
        tidy = partial(otel_replay.Recorder("demo", store=Store().folder)(agent.tidy), model.url)
        numbers = itertools.count(1)
        while not (failure := _attempt(f"run {next(numbers)}", tidy)):
            agent.table.update(agent.ACCOUNTS)
    tape = otel_replay.load(failure.trace_id)

    _heading(f"2. The failed run is trace {click.style(tape.trace_id, fg='cyan')}")
    for step in tape:
        _note(f"step {step.number}  {step.label} {step.body.decode() if step.kind == 'tool' else ''}")

    _heading("3. The model is switched off and the records are restored. Replaying that trace:")
    agent.table.update(agent.ACCOUNTS)
    for number in range(1, _REPLAYS + 1):
        player = otel_replay.replay(tape)
        again = _attempt(f"replay {number}", partial(player.run, agent.tidy))
        if str(again) != str(failure) or not player.report.exact:
            raise ReplayError(f"The demo's replay did not repeat the failure.\n{player.report}")
    touched = sum(agent.table.get(number) != row for number, row in agent.ACCOUNTS.items())
    click.echo(
        f"\n   The same failure {_REPLAYS} times, down to the job's id and the millisecond.\n"
        f"   {counted(touched, 'record')} touched: all {len(agent.table)} are still there."
    )

    _heading("Now try")
    short = tape.trace_id[:8]
    for words, purpose in (
        (f"show {short}", "read the run as a conversation"),
        (f"view {short}", "open it in the browser"),
        (f"replay {short} --break-at 4", "stop in pdb just before the deletion"),
        ("run -- python agent.py", "record an agent of your own"),
    ):
        click.echo(f"   otel-replay {words:<30}" + click.style(purpose, dim=True))
    click.echo()


def _attempt(label: str, run: Callable[[], str]) -> agent.WrongRecords | None:
    """Print how a run ends, and return its failure, if any."""
    try:
        click.echo(f"   {label:<9} {click.style('ok    ', fg='green')}  {run()}")
    except agent.WrongRecords as error:
        click.echo(f"   {label:<9} {click.style('FAILED', fg='red', bold=True)}  {error}")
        return error
    return None


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)


def _note(text: str) -> None:
    click.secho(f"   {text}".rstrip(), dim=True)
