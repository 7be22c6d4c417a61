"""Paths as a call's context has them, and whether two of them may be one place on two machines."""

from __future__ import annotations

import os
import re
from itertools import takewhile

# What `tempfile`, `mktemp` and pytest make up, and names that hold an id, a process id or a time.
_MADE_UP = re.compile(
    r"tmp\.?\w{8}|pytest-\d|popen-gw\d|\d{5}|\d\d[-:]\d\d|\d[A-Za-z_]+\d|[A-Za-z]\d+[A-Za-z]"
    r"|[-_.](?=[a-z]{0,7}\d)[a-z\d_]{8}(?:\.|$)"
)
_TEMPORARY = ("tmp", "temp", "Temp", "T")  # the usual names of the temporary folder
_SHORTEST_RANDOM = 8


def portable(path: str, folder: str) -> str:
    """Return an absolute `path` relative to the run's `folder` if it is inside or above that.

    The home folder is "~". Any other path stays absolute. Its parts are separated by "/" on every system.
    """
    inside, above = path + os.sep, folder + os.sep
    if folder and (inside.startswith(above) or above.startswith(inside)):
        path = os.path.relpath(path, folder)
    elif path == os.path.expanduser("~"):
        path = "~"
    elif os.sep != "/":
        path = os.sep + path
    return path.replace(os.sep, "/").encode(errors="backslashreplace").decode()


def may_be_same(recorded: object, now: object) -> bool:
    """Tell whether two portable paths may name the same place. Anything but text stands for no path given.

    Two in the run's folder have to agree throughout, and any others in their last part. A name that
    was made up for the occasion agrees with every name.
    """
    if not (isinstance(recorded, str) and isinstance(now, str)):
        return "." in (recorded, now)
    old, new = recorded.split("/"), now.split("/")
    if not ({old[0], new[0]} & {"", "..", "~"}):
        if "." in (recorded, now) or len(old) != len(new):
            return recorded == now
        return all(a == b or _MADE_UP.search(a) or _MADE_UP.search(b) for a, b in zip(old, new, strict=True))
    return old[-1] == new[-1] or _is_nameless(old) or _is_nameless(new)


def shared_ending(one: str, other: str) -> int:
    """Return how many parts two portable paths have in common at their ends."""
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _is_nameless(parts: list[str]) -> bool:
    """Tell whether a path's last part says nothing, because it is another on each machine or in each run."""
    *_, parent, name = "", *parts
    return (
        name in (".", "..", "~", *_TEMPORARY)
        or _MADE_UP.search(name) is not None
        or parent.startswith(("pytest-", "popen-gw"))
        or (parent in _TEMPORARY and len(name.partition(".")[0]) >= _SHORTEST_RANDOM)
    )
