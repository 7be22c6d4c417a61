"""Warnings about the world outside, such as a full disk, which would otherwise repeat for every span."""

from __future__ import annotations

import logging

from otel_replay._data.signals import from_signal_handler

_warned: set[str] = set()


def warn_once(message: str, *args: object) -> None:
    """Log a warning, unless this process has logged the same `message` with any arguments."""
    if message not in _warned:
        _warned.add(message)
        logging.getLogger("otel_replay").warning(message, *args)


def warn_of(error: Exception, message: str, *args: object) -> None:
    """Warn once of a caught `error`. If the program's signal handler raised it, raise it again instead."""
    if from_signal_handler(error):
        raise error
    warn_once(message, *args)
