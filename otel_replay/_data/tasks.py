"""The names of tasks and sync points. A tape stores them as text, and only this module reads that.

A name is a path: its root, then one `/label#count` for each task on the way down. The root is empty
for the run's own code, and names a tool's body otherwise, as "s7" does for the tool at step 7.
"""

from __future__ import annotations

import zlib

_LONGEST_NAME = 80


def root_of(name: str) -> str:
    """The body of the tool that a task or sync point lies in, or "" if it is in none."""
    return name.partition("/")[0]


def parent_of(name: str) -> str:
    """The task that started a task, or that owns a sync point."""
    return name.rpartition("/")[0]


def child_name(task: str, label: str, count: int) -> str:
    """The name of the `count`th task or sync point with that label which `task` has made."""
    last = f"/{label}#{count}"
    if len(task) + len(last) > _LONGEST_NAME:  # a chain of tasks that each start the next
        root, _, rest = task.partition("/")
        return f"{root}/{zlib.crc32(rest.encode()):x}{last}"
    return task + last
