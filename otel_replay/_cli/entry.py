"""The program that `otel-replay replay --entry MODULE:NAME` starts."""

from __future__ import annotations

import functools
import importlib
import os
import reprlib
import sys
from typing import Any

from otel_replay._api.player import Player
from otel_replay._boundary import callsite
from otel_replay._cli.launch import say
from otel_replay._cli.replayed import ReplayedProcess
from otel_replay._data.text import line
from otel_replay.errors import UsageError
from otel_replay.tape import Note


def main(entry: str, folder: str = "") -> None:
    """Call the function `entry` with the recorded arguments, or send the web application its request."""
    process = ReplayedProcess.current
    if process is None:
        sys.exit("This module is started by `otel-replay replay --entry`.")
    player = process.player
    try:
        target = _load(player, entry, folder)
        if Note.REQUEST in player.tape.notes:
            from otel_replay import web

            response = web.resend(player, target)
            body = line(response.body[:1000].decode(errors="replace"), 300)
            say(f"{entry} answered {response.status} {body}")
        elif (result := player.run(target)) is not None:
            shown = reprlib.Repr()
            shown.maxstring = shown.maxother = 200
            say(f"{entry} returned {line(shown.repr(result), 300)}")
    except UsageError as error:
        process.stop(str(error), error.exit_status)


def _load(player: Player, entry: str, folder: str) -> Any:
    """Import and return what `entry` names, looking in `folder` first. The import is guarded."""
    module, _, name = entry.rpartition(":")
    if module.endswith(".py"):
        folder, module = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    del sys.argv[1:]
    callsite.claim(module)
    try:
        with player.background():
            imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no module {module!r} in {sys.path[0]} or on Python's path.") from None
    if player.report.served:
        raise UsageError(
            f'Importing {module!r} ran the agent. Put that call under `if __name__ == "__main__":`, '
            "or name the command after -- instead."
        )
    try:
        target = functools.reduce(getattr, name.split("."), imported)
    except AttributeError:
        raise UsageError(f"The module {module!r} has no {name!r}.") from None
    if not callable(target):
        raise UsageError(f"{entry} is a {type(target).__name__}, not a function or a web application.")
    return target


if __name__ == "__main__":
    main(*sys.argv[1:])
