"""Learns where a sealed process's Python code is, from the `faulthandler` that a signal starts there.

That needs no lock, so it works while the thread waits in the kernel and holds the GIL.
"""

from __future__ import annotations

import os
import re
import signal
from pathlib import Path
from typing import NamedTuple

SIGNAL = signal.SIGURG  # a process that has no handler for it ignores it

_FRAME = re.compile(r'^ +File "(.*)", line (\S+) in (.*)$', re.MULTILINE)
_OURS = f"{Path(__file__).parents[2]}{os.sep}"
_LIFTERS = tuple(
    os.path.join(_OURS, *path)
    for path in [("_replay", "steps.py"), ("_instrumentors", "runtime", "debuggers.py")]
)


class Caller(NamedTuple):
    """On whose behalf a thread runs."""

    site: str = ""  # of the user's innermost frame, as in "agent.py:41 in plan"
    importing: bool = False  # an installed package is being imported, which is housekeeping
    live: bool = False  # it is inside a live step or at a debugger's prompt


def caller(dump: bytes, library: str) -> Caller:
    """Read a stack that `faulthandler` wrote. `library` is the folder of that Python's standard library."""
    frames = _FRAME.findall(dump.decode("unicode_escape", "replace"))
    importing, live = False, any(path in _LIFTERS for path, _, _ in frames)
    for path, number, function in frames:
        installed = "site-packages" in path or "dist-packages" in path
        if not (installed or path.startswith(("<frozen ", library + os.sep, _OURS))):
            return Caller(f"{os.path.basename(path)}:{number} in {function}", importing, live)
        importing = importing or path == "<frozen importlib._bootstrap>"
    return Caller("", importing, live)
