"""The choices that a user has for a replay. Each member equals the word that the user gives."""

from enum import StrEnum


class Match(StrEnum):
    """What a replay does with a call that its tape lacks."""

    STRICT = "strict"  # it diverges
    LOOSE = "loose"  # it runs the call for real, if that is permitted
    ORDERED = "ordered"  # it gives the call the next recorded answer


class Effect(StrEnum):
    """A kind of side effect that the guard refuses, unless the user allows it."""

    NETWORK = "network"
    PROCESSES = "processes"
    FILES = "files"
