"""`otel-replay replay`: chooses what to run, starts it against the tape, and gives the verdict."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from otel_replay._cli import commands, launch, verdicts
from otel_replay._cli.findings import Findings
from otel_replay._data.modes import Effect, Match
from otel_replay._data.programs import ENTRY_MODULE, Program, command_of, program_of
from otel_replay._data.surroundings import Files
from otel_replay._data.text import line
from otel_replay.errors import ReplayError, TapeEnded, UsageError
from otel_replay.tape import Note, Tape


@click.command()
@click.argument("trace")
@click.argument("program", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--from", "source", metavar="SOURCE", help="A back end's URL, a file or a folder to read it from."
)
@click.option(
    "--entry", metavar="MODULE:NAME", help="Call this function, or send the request to this web app."
)
@click.option(
    "--match",
    type=click.Choice([mode.value for mode in Match]),
    default="strict",
    help="A call that the tape lacks diverges (strict, the default), runs live if permitted (loose), "
    "or gets the next recorded answer (ordered).",
)
@click.option("--fork-at", type=int, metavar="STEP", help="From this step on, run permitted calls live.")
@click.option("--live", multiple=True, metavar="NAME", help="Permit this tool or call too. May hold a *.")
@click.option("--replace", multiple=True, metavar="STEP=RESULT", help="Another result: JSON, text or @FILE.")
@click.option(
    "--step-into", multiple=True, metavar="NAME", help="Run this tool's body, against its own steps."
)
@click.option(
    "--allow",
    multiple=True,
    type=click.Choice([effect.value for effect in Effect]),
    help="Lift the guard on unrecorded side effects of this kind.",
)
@click.option(
    "--env", multiple=True, metavar="NAME=VALUE", help="A variable that wins over the recorded one."
)
@click.option(
    "--files",
    type=click.Choice([version.value for version in Files]),
    default="current",
    help="Read the program's own files, such as prompts, as they are now (the default) or as they were.",
)
@click.option("--keep-files", metavar="DIR", help="Put the files that the replay writes in this folder.")
@click.option("--sealed", is_flag=True, help="Start the program only if the kernel's guard can be in force.")
@click.option("--pdb", is_flag=True, help="Debug the failure or divergence.")
@click.option("--break-at", multiple=True, type=int, metavar="STEP", help="Debug just before this step.")
def command(
    trace: str,
    program: tuple[str, ...],
    source: str | None,
    entry: str | None,
    replace: tuple[str, ...],
    env: tuple[str, ...],
    keep_files: str | None,
    sealed: bool,
    pdb: bool,
    break_at: tuple[int, ...],
    **options: Any,
) -> None:
    """Run a program again, with every answer taken from a trace.

    TRACE is a trace id or its first digits, a link, a file, or `last`. A run from your own store knows
    its program; for any other, name it with --entry or after --. The exit status is the program's,
    or 3 if it diverged.

    \b
      otel-replay replay last --pdb
      otel-replay replay 4bf92f35 --from http://localhost:16686 --entry agent:main
      otel-replay replay run.tape.jsonl --fork-at 7 -- python agent.py
    """
    from otel_replay._storage.otlp_json import otlp_line
    from otel_replay._storage.sources.finding import find

    if entry and program:
        raise UsageError("Give --entry or a command, not both.")
    replaced = dict(map(_replacement, replace))
    options |= {"env": dict(map(_variable, env)), "keep_files": keep_files and os.path.abspath(keep_files)}
    found = find(trace, source)
    tape = found.tape
    _check_breaks(tape, break_at, options["step_into"])
    chosen = _calling(entry) if entry else list(program) or _recorded(tape)
    _check_guarded(chosen, options["allow"])

    with tempfile.TemporaryDirectory(prefix="otel-replay-", ignore_cleanup_errors=True) as folder:
        Path(folder, "tape.jsonl").write_bytes(otlp_line(found.run.spans))
        Path(folder, "replaced.json").write_text(json.dumps(replaced))
        plan = {"mode": "replay", "folder": folder, "options": options, "pdb": pdb, "break_at": break_at}
        os.mkdir(scratch := os.path.join(folder, "scratch"))
        plan |= {"scratch": scratch, "sealed": sealed, "own": tape.own}
        findings = Findings(Path(folder))
        with findings.gathered(scratch, options["allow"]):
            status = launch.supervise(chosen, launch.environment(plan, tape.hash_seed))
        status = _conclude(Path(folder), tape, chosen, status, findings)
    launch.end_as(status)


def _variable(given: str) -> tuple[str, str]:
    """Parse one --env option into the variable's name and value."""
    name, equals, value = given.partition("=")
    if not (name and equals):
        raise UsageError("--env takes NAME=VALUE, as in --env MODEL=gpt-4o.")
    return name, value


def _replacement(given: str) -> tuple[int, Any]:
    """Parse one --replace option into the step's number and its result."""
    step, equals, text = given.partition("=")
    if not (equals and step.isdecimal() and len(step) < 10):
        raise UsageError(f"--replace takes STEP=RESULT, as in --replace '4=[]', not {line(given, 60)!r}.")
    if text.startswith("@"):
        try:
            text = Path(text[1:]).expanduser().read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read {text[1:]!r} as UTF-8 text: {error}.") from None
    try:
        return int(step), json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[")):
            raise UsageError(
                f"The result for step {step} is not valid JSON: {error}. To give it as text, quote it."
            ) from None
        return int(step), text


def _check_breaks(tape: Tape, numbers: Sequence[int], step_into: Sequence[str]) -> None:
    """Raise `UsageError` for a --break-at step that the replay would never come to."""
    for number in numbers:
        if (step := tape.step(number)) is None:
            last = tape.steps[-1].number if tape.steps else 0
            raise UsageError(f"There is no step {number} to break at: this tape's last is {last}.")
        if (tool := tape.step(step.parent)) and not step_into:
            raise UsageError(
                f"Step {number} is inside a tool, which a replay skips. "
                f"Add {commands.shown(['--step-into', tool.name])}."
            )


def _calling(entry: str, python: str = sys.executable, folder: str = "") -> list[str]:
    """Return the command that calls the function or web application `entry`."""
    module, _, name = entry.rpartition(":")
    if not module or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"--entry takes MODULE:NAME, as in agent:main, not {line(entry, 80)!r}.")
    return [python, "-m", ENTRY_MODULE, entry, *filter(None, [folder])]


def _recorded(tape: Tape) -> list[str]:
    """Return the command of a run in the user's own store, and enter the folder where it ran."""
    program, command = program_of(tape), command_of(tape)
    callable_entry = tape.entry and "<" not in tape.entry
    how = f"--entry {commands.shown([tape.entry])}" if callable_entry else f"-- {commands.shown(command)}"
    if program is Program.WEB_APPLICATION:
        raise UsageError("This run is a web request. Name the application: --entry MODULE:APP")
    if program is Program.UNTRUSTED:
        raise UsageError(
            "This run is not from your own store, and a trace never chooses what is executed.\n"
            f"Name the program with --entry or after --. It was recorded as:  {how}"
        )
    if program is Program.FORKING_SCRIPT:
        raise UsageError(
            "This fork was made by a program, not by this command. Name what to run with --entry or after --"
            + (f", such as:  {how}" if callable_entry else ".")
        )
    try:
        os.chdir(tape.directory or ".")
    except OSError as error:
        raise UsageError(
            f"Cannot enter {tape.directory!r}, where this was recorded: {error.strerror}. "
            f"To run it from here:  {how}"
        ) from None
    os.environ["PWD"] = os.getcwd()
    if callable_entry and not tape.forked_from and Note.FIRST_RUN not in tape.notes:
        script = next((word for word in command[1:] if word.endswith(".py")), "")
        return _calling(tape.entry, command[0], os.path.dirname(script))
    if Note.WRAPPER in tape.notes and not tape.forked_from:
        launch.say(
            f"running `{commands.shown(command)}` without the script that started it, "
            "whose own effects no guard could stop. To go through that, name it after --."
        )
    return command


def _check_guarded(program: Sequence[str], allow: Sequence[str]) -> None:
    """Refuse a program that might start Python without our start-up file, and so run for real."""
    commands.check_found(program)
    hazard = commands.hazard(program)
    if Effect.PROCESSES in allow and not commands.is_python(program):
        return
    if hazard or not commands.is_legible(program):
        why = hazard or f"there is no telling how {program[0]!r} starts Python"
        consent = "" if commands.is_python(program) else ", or take the risk with --allow processes"
        raise UsageError(
            f"Refused to start a program that might run for real: {why}.\n"
            f"Name a plain Python command after --, or use --entry{consent}."
        )


def _conclude(folder: Path, tape: Tape, program: Sequence[str], status: int, findings: Findings) -> int:
    """Say how the replay went, and give the exit status."""
    if (folder / "refused").exists():
        return int((folder / "refused").read_text())  # the program's process has said why
    amended = findings.amend(verdicts.read(folder))
    judged = [verdicts.with_late_calls(verdict, folder, pid) for pid, verdict in amended.items()]
    # A script may start other Pythons too, which have no part in the tape.
    judged = [verdict for verdict in judged if verdict.involved] or judged[-1:]
    for verdict in judged:
        if verdict.text:
            launch.say(verdict.text)
    if judged:
        return next((verdict.status for verdict in judged if verdict.status is not None), status)
    if not any(folder.glob("*.started")):
        launch.say(
            f"Nothing was replayed: `{commands.shown(program)}` started no Python that loaded otel-replay."
        )
        return UsageError.exit_status
    launch.say("Not exact: the program stopped abruptly, before its replay could be judged.")
    return status or (ReplayError if tape.closed else TapeEnded).exit_status
