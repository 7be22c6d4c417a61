"""The names of tasks and sync points. A tape stores them as text, and only this module reads that.

A name is a path: its root, then one `/label#count` for each task on the way down. The root is empty
for the run's own code, and names a tool's body otherwise, as "s7" does for the tool at step 7.
"""

from __future__ import annotations

import re
import zlib
from enum import StrEnum

_LONGEST_NAME = 80


class Label(StrEnum):
    """What a job or sync point is. In a name it follows the package that made it, as in "openai.sleep".

    An asyncio task's label is that package alone. The user's own code has "" for a package.
    """

    JOB = "job"  # a thread, or a piece of work for a pool
    EXECUTOR = "executor"  # an event loop hears that a job has ended
    CALLBACK = "callback"  # an event loop calls what another thread gave it
    EAGER = "eager"  # an eager task has to wait for the first time, and its creator goes on
    SLEEP = "sleep"  # a sleep ends
    TIMER = "timer"  # any other timer of an event loop fires
    TIMEOUT = "timeout"  # a thread's wait runs out
    GET = "get"  # a thread takes an item from a queue
    PUT = "put"  # a thread adds one
    WOKE = "woke"  # a thread's wait for futures ends
    # Format 1 has none of these. Each has a count of its own, so the labels above keep theirs.
    FAILED = "failed"  # a try that does not block fails, or a wait that has no TIMEOUT runs out
    TOOK = "took"  # such a try or wait gets an item or a semaphore
    WAITS = "waits"  # a thread starts to wait for a condition's notice
    PAUSE = "pause"  # a `select` that watches nothing ends
    ALARM = "alarm"  # the handler of `signal.alarm` is called
    ITEM = "item"  # an older thread works on what the run has put on a queue
    MESSAGE = "message"  # an older asyncio task does
    END = "end"  # a pool is terminated
    POLL = "poll"  # the user's code looks at a queue's size, or finds a thread alive

    def made_by(self, package: str) -> str:
        """The label that `child_name` takes."""
        return package + "." + self


_FROM_A_THREAD = re.compile(rf"\.{Label.EXECUTOR}#\d+$|\.({Label.JOB}|{Label.ITEM})#\d+(/[^/]*)?$")


def depends_on_thread(name: str) -> bool:
    """Whether a task or sync point comes about only as another thread gets on, not by an event loop.

    That holds for a job, for what lies directly in one, and for a loop's hearing of its end.
    """
    return _FROM_A_THREAD.search(name) is not None


def is_arrival(point: str) -> bool:
    """Whether others wait for a sync point which itself waits for nobody."""
    return point.rpartition("#")[0].endswith(f".{Label.WAITS}")


def is_queued_work(task: str) -> bool:
    """Whether a task is an older worker, busy with an item of a queue."""
    return task.rpartition("#")[0].endswith((f".{Label.ITEM}", f".{Label.MESSAGE}"))


def is_users_task(task: str) -> bool:
    """Whether the user's own code has started an asyncio task."""
    return task.rpartition("#")[0].endswith("/")


def label_of(name: str) -> str:
    """The label of a task or sync point, without the package that made it."""
    return name.rpartition("/")[2].rpartition("#")[0].rpartition(".")[2]


def refresh_job(count: int) -> str:
    """The job that repeats what the start-up's background tasks did at one moment of a run."""
    return child_name("", Label.JOB.made_by("startup"), count)


def start_of(job: str) -> str:
    """The sync point at which a job starts to run."""
    return f"{job}/start"


def end_of(job: str) -> str:
    """The sync point at which a job returns or raises."""
    return f"{job}/end"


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
