"""What one call on a path gave, and its form on a tape.

An answer is an input of the kind "file" whose name is the question and the path, as in "read prompts/a.txt".
A file's bytes come just before it in an input of their own, so that redaction sees them as they are.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

KIND = "file"
# The inputs that are no answers.
FOLDERS, CONTENT, CHANGED, FULL, TEMPORARY = "folders", "content", "changed", "full", "temporary"
INTACT = "intact"  # the files that the run opened to add to or to update, and left as they were
ALTER = "alter"  # the kind of write that changes only a file's times, permissions or owner

_as_json = json.JSONEncoder(separators=(",", ":")).encode
_LARGEST = 1 << 64
_TIMES = ("st_atime", "st_mtime", "st_ctime")
_EXTRAS = ("st_blksize", "st_blocks", "st_rdev", "st_flags", "st_gen", "st_file_attributes", "st_reparse_tag")
_STATUS_LENGTH = 12


class Question(StrEnum):
    """What a call asks about a path."""

    READ = "read"
    LIST = "list"
    SCAN = "scan"  # a listing with the type of each entry
    STAT = "stat"
    LSTAT = "lstat"
    LINK = "link"
    ACCESS = "access"
    ENTER = "enter"
    WRITE = "write"  # how any call that changes the path ends
    MORE = "more"  # what others have added to a file that is open


class Held(StrEnum):
    """How a tape holds the content of a file."""

    NOT = ""  # it is a folder, a pipe or a device, or the run has written all of it
    COPY = "copy"
    FINGERPRINT = "fingerprint"
    KEY = "key"  # only the shape of a file of credentials


@dataclass(slots=True)
class Answer:
    """The outcome of a call. It holds until the next answer to the same question about the same path.

    Its place is `writes`, how often the run had changed the path, and `asked`, how often the question had
    been asked since. Neither depends on what else a run does, or on which cache is warm.
    """

    errno: int = 0
    status: list[int] = field(default_factory=list)  # see `status_of`; for a write, from before it
    names: list[str] = field(default_factory=list)
    text: str = ""  # a link's target, a letter for each entry's type, a fingerprint
    held: str = Held.NOT
    own_from: int = -1  # the bytes from here on are those that the run wrote, which a replay writes again
    writes: int = 0
    asked: int = 0
    content: bytes | None = None

    @property
    def mode(self) -> int:
        """The `st_mode` of what was there, or 0."""
        return self.status[0] & 0xFFFF if self.status else 0

    @property
    def size(self) -> int:
        return max(self.status[6], 0) if self.status else 0

    def error(self, *paths: Any) -> OSError:
        """Return the exception that the call raised, about the paths that the program gave now."""
        first, second = [*(path if isinstance(path, int) else os.fspath(path) for path in paths), None][:2]
        return OSError(self.errno, os.strerror(self.errno), first, None, second)

    def dumps(self) -> bytes:
        kept = {name: value for name, usual in _USUAL.items() if (value := getattr(self, name)) != usual}
        return _as_json(kept).encode()


_USUAL = {each.name: getattr(Answer(), each.name) for each in fields(Answer) if each.name != "content"}


def loads(content: bytes) -> Answer | None:
    """Return the answer that a tape holds, or None if it is none."""
    try:
        answer = Answer(**json.loads(content))
    except (ValueError, TypeError, RecursionError):
        return None
    if not all(isinstance(usual, type(getattr(answer, name))) for name, usual in _USUAL.items()):
        return None
    is_sound = (
        answer.content is None
        and 0 <= answer.errno < 1 << 16
        and len(answer.status) in (0, _STATUS_LENGTH)
        and all(type(number) is int and abs(number) < _LARGEST for number in answer.status)
        and all(type(name) is str and name.strip(".") + name[2:] and "/" not in name for name in answer.names)
    )
    return answer if is_sound else None


def status_of(status: os.stat_result) -> list[int]:
    """Return the numbers of a status: its first seven, its three times in nanoseconds, and its blocks."""
    blocks = getattr(status, "st_blksize", 0), getattr(status, "st_blocks", 0)
    return [*status[:7], status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns, *blocks]


def rebuild_status(numbers: list[int], size: int | None = None) -> os.stat_result:
    """Return the status that has these numbers, or else that `size`."""
    more: dict[str, float] = {name: 0 for name in _EXTRAS if hasattr(os.stat_result, name)}
    if "st_blocks" in more:
        more["st_blksize"], more["st_blocks"] = numbers[10:]
    for name, nanoseconds in zip(_TIMES, numbers[7:10], strict=True):
        seconds, rest = divmod(nanoseconds, 10**9)
        more[name], more[f"{name}_ns"] = seconds + 1e-9 * rest, nanoseconds  # as CPython rounds it
    if hasattr(os.stat_result, "st_birthtime"):
        more["st_birthtime"] = more["st_ctime"]
    first = *numbers[:6], numbers[6] if size is None else size
    return os.stat_result((*first, *(nanoseconds // 10**9 for nanoseconds in numbers[7:10])), more)
