"""What `run` and `replay` do inside the program's own process. `boot/sitecustomize.py` calls `start`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import orjson

from otel_replay._boundary import untracked
from otel_replay._cli import commands
from otel_replay._cli.launch import announce, say
from otel_replay._cli.launched import claim_launched_package
from otel_replay._exit import hooks, status
from otel_replay.errors import OtelReplayError
from otel_replay.tape import Note, RunKind


def start(text: str) -> None:
    """Start the recording or replay that `text`, a plan in JSON, asks for. If it can't, end the process."""
    import json  # unlike orjson, it carries arguments that are not UTF-8

    plan = json.loads(text)
    try:
        trace_id = _record(plan) if plan["mode"] == "run" else _replay(plan)
    except OtelReplayError as error:
        say(str(error))
        _tell(plan, "refused", str(error.exit_status))
        hooks.exit_now(error.exit_status)
    _tell(plan, f"{os.getpid()}.started", trace_id)
    status.await_program()


def _tell(plan: dict[str, Any], name: str, text: str) -> None:
    """Write a file in the plan's folder, which it has if the command is still there to read it."""
    if "folder" in plan:
        with untracked():
            Path(plan["folder"], name).write_text(text)


def _replay(plan: dict[str, Any]) -> str:
    from otel_replay._cli.replayed import ReplayedProcess

    process = ReplayedProcess(plan)
    tape = process.player.tape
    if tape.kind is RunKind.COMMAND and tape.format > 2:
        claim_launched_package()
    process.start()
    return process.player.trace_id


def _record(plan: dict[str, Any]) -> str:
    from otel_replay._runs.process_run import start_command_run

    typed, python = plan["command"], [sys.executable, *sys.orig_argv[1:]]
    # A script's other commands are side effects that no guard could stop, so only its Python is rerun.
    direct = commands.only_launches(typed, python) and os.getcwd() == plan["directory"]
    pid = os.getpid()

    def announce_run(_ending: BaseException | None) -> None:
        if os.getpid() == pid:
            announce(recording.trace_id)

    if "folder" not in plan:  # the command has become this process, so nothing else can announce the run
        hooks.at_process_end(announce_run)  # given first, so it is called after the run has ended
    claim_launched_package()
    recording = start_command_run(typed if direct else python)
    if direct:
        say(f"recording trace {recording.trace_id}")
    else:
        recording.note(Note.WRAPPER, orjson.dumps(commands.shown([os.path.basename(typed[0])])))
    return recording.trace_id
