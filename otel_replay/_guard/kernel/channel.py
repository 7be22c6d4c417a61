"""The socket over which a sealed process talks to the `replay` command."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

LONGEST = 1 << 14  # bytes in a message
LOOK_UP_PORT = 53


class Notice(StrEnum):
    """The first word of what a sealed process says. The second is the id of the thread that says it."""

    HELLO = "hello"  # then the standard library's folder, and the descriptors that were inherited
    NEXT = "next"  # Python's guard has passed the thread's next call, on the things that are named
    DATABASE = "database"  # it has let SQLite open this file
    CHILD = "child"  # it is starting a process that nothing is to guard
    LIFT = "lift"  # native code may have the effects that are named after the first word, a key
    READING = "reading"  # the same, for a step that is not meant to change anything
    LOWER = "lower"  # no longer, for that key


def encode(*words: str) -> bytes:
    """Return a message."""
    return os.fsencode("\0".join(words))


def decode(message: bytes) -> list[str]:
    """Return the words of a message."""
    return os.fsdecode(message).split("\0")


def descriptor_name(number: int) -> str:
    """Return how a notice names a descriptor."""
    return f"<descriptor {number}>"


def port_name(number: object) -> str:
    """Return how a notice names a port that the look-up of a host's name may touch, as often as it needs."""
    return f"<port {number}>"


def process_name(number: int) -> str:
    """Return how a notice names a process, or with a negative number a group of them."""
    return f"<process {number}>"


@contextmanager
def address(folder: str) -> Iterator[str]:
    """Give the socket's address in the command's folder, whose own path may be too long for one."""
    opened = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{opened}/seal"
    finally:
        os.close(opened)
