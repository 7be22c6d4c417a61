"""Whether a tape knows the program that replays it, and the command that starts that program."""

from __future__ import annotations

import sys
from enum import Enum, auto

from otel_replay.tape import Note, Tape

ENTRY_MODULE = "otel_replay._cli.entry"  # what `replay --entry` runs
_FORMER_ENTRY_MODULE = "otel_replay.cli.entry"  # forks that release 0.1 stored name this one


class Program(Enum):
    """What a tape knows of its program. Unless it is `KNOWN`, the user has to name one."""

    KNOWN = auto()
    WEB_APPLICATION = auto()  # the command started a server, which would wait for a request
    UNTRUSTED = auto()  # the tape is not from the user's own store, or has no command
    FORKING_SCRIPT = auto()  # the command is the script that forked, and the entry may be a foreign trace's


def started_by_entry() -> bool:
    """Tell whether this process is one that `replay --entry` started."""
    return ENTRY_MODULE in sys.orig_argv


def program_of(tape: Tape) -> Program:
    """Return what `tape` knows of its program. A trace from elsewhere never chooses what runs."""
    if Note.REQUEST in tape.notes:
        return Program.WEB_APPLICATION
    if not tape.own or not tape.command:
        return Program.UNTRUSTED
    if tape.forked_from and Note.RELAUNCH not in tape.notes:
        return Program.FORKING_SCRIPT
    return Program.KNOWN


def command_of(tape: Tape) -> list[str]:
    """Return the recorded command, with our own module under the name that it has in this release."""
    if tape.command[1:3] == ["-m", _FORMER_ENTRY_MODULE]:
        return [tape.command[0], "-m", ENTRY_MODULE, *tape.command[3:]]
    return tape.command
