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
from otel_replay.errors import OtelReplayError


def start(text: str) -> None:
    import json  # unlike orjson, it carries arguments that are not UTF-8

    plan = json.loads(text)
    try:
        trace_id = _record(plan) if plan["mode"] == "run" else _replay(plan)
    except OtelReplayError as error:
        say(str(error))
        _tell(plan, "refused", str(error.exit_status))
        os._exit(error.exit_status)
    _tell(plan, f"{os.getpid()}.started", trace_id)


def _tell(plan: dict[str, Any], name: str, text: str) -> None:
    """Leave word for the command, if that is still there to read it."""
    if "folder" in plan:
        with untracked():
            Path(plan["folder"], name).write_text(text)


def _replay(plan: dict[str, Any]) -> str:
    from otel_replay._cli.replayed import ReplayedProcess

    process = ReplayedProcess(plan)
    process.start()
    return process.player.trace_id


def _record(plan: dict[str, Any]) -> str:
    from otel_replay._exit.hooks import at_process_end
    from otel_replay._runs.process_run import start_process_run

    typed, python = plan["command"], [sys.executable, *sys.orig_argv[1:]]
    # A script's other commands are side effects that no guard could stop, so only its Python is rerun.
    direct = commands.only_launches(typed, python) and os.getcwd() == plan["directory"]
    # Registered first, so that it runs last.
    if "folder" not in plan:
        pid = os.getpid()
        at_process_end(lambda _: announce(recording.trace_id) if os.getpid() == pid else None)
    recording = start_process_run("command", typed if direct else python)
    if not direct:
        recording.note("wrapper", orjson.dumps(commands.shown([os.path.basename(typed[0])])))
    if direct:
        say(f"recording trace {recording.trace_id}")
    return recording.trace_id
