"""Paths as a call's context has them, and whether two of them may be one place on two machines."""

from __future__ import annotations

import os
import re
from itertools import takewhile

from otel_replay._data import made_up

# What `tempfile`, `mktemp` and pytest make up when they are left to themselves.
_BY_DEFAULT = re.compile(r"^tmp(?:[a-z\d_]{8}|\.[A-Za-z\d]{10})|^pytest-(?:\d+$|of-.*)|^popen-gw\d+$")
# Those, and names that hold an id, a process id, a time or no vowels, as a release's or a job's folder does.
_MADE_UP = re.compile(
    r"tmp\.?\w{8}|pytest-\d|popen-gw\d|\d{5}|\d\d[-:]\d\d|\d[A-Za-z_]+\d|[A-Za-z]\d+[A-Za-z]"
    r"|[-_.](?=[a-z]{0,7}\d)[a-z\d_]{8}(?:\.|$)|[b-df-hj-np-tv-xz]{5}"
)
_TEMPORARY = ("tmp", "temp", "Temp", "T")  # the usual names of the temporary folder
_SHORTEST_RANDOM = 8
_START, _FOLDER_PARTS = (
    "/./",
    2,
)  # what follows the run's folder in a portable path, and how much of it is kept


def inside(path: str, folder: str) -> bool:
    """Tell whether `path` is `folder` or lies in it."""
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", os.sep)


def portable(path: str, folder: str) -> str:
    """Return an absolute `path` in the form that a context has, with "/" between its parts on every system.

    One that is inside or above the run's `folder` is relative to that, and follows the last parts of it,
    as in "srv/shop/./data/orders.db". The home folder is "~". Any other path stays absolute.
    """
    if folder and (inside(path, folder) or inside(folder, path)):
        path = "/".join(folder.split(os.sep)[-_FOLDER_PARTS:]) + _START + os.path.relpath(path, folder)
    elif path == os.path.expanduser("~"):
        path = "~"
    elif os.sep != "/":
        path = os.sep + path
    return path.replace(os.sep, "/").encode(errors="backslashreplace").decode()


def shown(path: object) -> object:
    """Return a portable path as people read it: without the run's folder."""
    return path.rpartition(_START)[2] if isinstance(path, str) else path


def may_be_same(recorded: object, now: object) -> bool:
    """Tell whether two portable paths may name the same place. Anything but text stands for no path given.

    Two in the run's folder have to agree throughout, but for what `tempfile`, pytest or a process id has
    made up. Any others have to agree in their last part, unless that looks made up and they lie in
    different folders or in a temporary one.
    """
    if not (isinstance(recorded, str) and isinstance(now, str)):
        return "." in (shown(recorded), shown(now))
    (old_folder, _, old_path), (new_folder, _, new_path) = recorded.rpartition(_START), now.rpartition(_START)
    old, new = old_path.split("/"), new_path.split("/")
    if {old[0], new[0]} & {"", "..", "~"}:
        if old[:-1] == new[:-1] and old[0] == "" and len(old) > 2 and old[-2] not in _TEMPORARY:
            return _agree(old, new)
        return old[-1] == new[-1] or _is_nameless(old) or _is_nameless(new)
    if len(old) == len(new) and all(_agree(old[:end], new[:end]) for end in range(1, len(old) + 1)):
        return True
    # The program may have been started one folder further up or down.
    return old_folder != new_folder and shared_ending(recorded, now) >= max(len(old), len(new))


def shared_ending(one: str, other: str) -> int:
    """Return how many parts two portable paths have in common at their ends."""
    old, new = ([part for part in reversed(path.split("/")) if part != "."] for path in (one, other))
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))


def _agree(old: list[str], new: list[str]) -> bool:
    """Tell whether a recorded and a present path agree in their last part."""
    *_, parent, name = "", *new
    if old[-1] == name or parent.startswith(("pytest-", "popen-gw")):
        return True
    pattern = re.escape(name)
    for random in made_up.in_process.within(name):
        pattern = pattern.replace(random, r"\w{8}")
    pattern = re.sub(rf"(?<!\d){os.getpid()}(?![\d}}])", r"\\d+", pattern)
    return bool(re.fullmatch(pattern, old[-1])) or _BY_DEFAULT.sub("/", old[-1]) == _BY_DEFAULT.sub("/", name)


def _is_nameless(parts: list[str]) -> bool:
    """Tell whether a path's last part says nothing, because it is another on each machine or in each run."""
    return parts[-1] in (".", "..", "~", *_TEMPORARY) or _is_made_up(parts)


def _is_made_up(parts: list[str]) -> bool:
    *_, parent, name = "", *parts
    return (
        _MADE_UP.search(name) is not None
        or parent.startswith(("pytest-", "popen-gw"))
        or (parent in _TEMPORARY and len(name.partition(".")[0]) >= _SHORTEST_RANDOM)
    )
