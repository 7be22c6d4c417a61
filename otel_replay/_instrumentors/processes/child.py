"""What sync and async child processes share: their keys, and the steps that follow a start."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from otel_replay import _codec as codec
from otel_replay._boundary import Call, OpenStep, aperform, begin, current, perform
from otel_replay._data import contexts, places
from otel_replay._instrumentors.common.context_fields import absolute, place, variables
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.files import commands
from otel_replay._instrumentors.processes import temporary

T = TypeVar("T")

_OUTPUTS = {subprocess.PIPE: "PIPE", subprocess.STDOUT: "STDOUT"}
_STREAMS = ("<stdin>", "stdout", "stderr")  # the names of our own input, and of a replayed command's pipes

# By process id, for os.kill and its kin.
children: WeakValueDictionary[int, Child] = WeakValueDictionary()


class Child:
    """Describes the steps of one command. `options` are the keyword arguments that start it."""

    def __init__(self, args: Any, options: dict[str, Any]) -> None:
        self.args = [_word(word) for word in args] if isinstance(args, list | tuple) else _word(args)
        self._fields: dict[str, Any] = {}
        if scope := current():
            commands.note_start(scope, args, options.get("cwd"))
            self.args, files = temporary.generalise(self.args, scope.session)
            self._fields = _context_fields(options) | files
        words = self.args if isinstance(self.args, list) else str(self.args).split()
        program = next((str(word) for word in words if "=" not in str(word)), "")
        self.name = os.path.basename(program)
        self.from_tape = False  # its start was replayed, so there is no process behind it

    def started(self, pid: int) -> None:
        """Take note of the process id, which tells the further steps from those of a like command."""
        self._fields["~process id"] = pid
        children[pid] = self

    def call(self, action: str, **details: Any) -> Call:
        """Describe a step. The details that are not None join the command in its key."""
        request = {"args": self.args} | {name: value for name, value in details.items() if value is not None}
        return Call("process", self.name, action, codec.key(request), context=contexts.dumps(self._fields))

    def if_real(self, fetch: Callable[[], T]) -> Callable[[], T]:
        """Return `fetch`, or if there is no process for it to act on, a function that refuses."""
        if self.from_tape:
            return lambda: refuse(f"a live step on {self.name!r}, a process whose start came from the tape")
        return fetch

    def perform(self, action: str, fetch: Callable[[], T], **details: Any) -> T:
        """Make a step that has one result. `fetch` does it for real."""
        fetch = self.if_real(fetch)
        return perform(self.call(action, **details), fetch) if current() else fetch()

    async def aperform(self, action: str, fetch: Callable[[], Awaitable[T]], **details: Any) -> T:
        """Do as `perform` does, awaiting what `fetch` returns."""
        fetch = self.if_real(fetch)
        return await (aperform(self.call(action, **details), fetch) if current() else fetch())


class Feed:
    """Repeated reads of one thing, a pipe or an exit status, as the parts of one step in each run.

    Entering it gives the current run's step. An exception in the block ends that step.
    """

    def __init__(self, child: Child, action: str) -> None:
        self._child, self._action = child, action
        self._step: OpenStep | None = None
        self._run: tuple[str, int] | None = None

    def __enter__(self) -> OpenStep:
        scope = current()
        run = (scope.session.trace_id, id(scope.session)) if scope else None
        if self._step is None or run != self._run:
            self.close()
            self._step, self._run = begin(self._child.call(self._action)), run
        return self._step

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self.close()

    def close(self) -> None:
        """End the step, if one is open."""
        step, self._step = self._step, None
        if step:
            step.close()


def _context_fields(options: dict[str, Any]) -> dict[str, Any]:
    """Return what decides, besides its words, what a command does and what the program is given of it."""
    folder = place(absolute(options.get("cwd") or os.curdir))
    source = getattr(options.get("stdin"), "name", None)
    executable = options.get("executable") and _word(options["executable"])
    captured = subprocess.PIPE if options.get("capture_output") else None
    fields: dict[str, Any] = {
        "/working folder": folder if options.get("cwd") or places.shown(folder) != os.curdir else None,
        "/stdin": place(absolute(source)) if source not in _STREAMS else None,
        "executable": os.path.basename(executable) if isinstance(executable, str) else None,
        "env": options.get("env") is not None or None,
        "text": any(map(options.get, ("text", "universal_newlines", "encoding", "errors"))) or None,
    }
    fields |= {name: True for name in ("shell", "check") if options.get(name)}
    fields |= {f"~{name}": str(options[name]) for name in ("user", "group") if options.get(name) is not None}
    for name in ("stdout", "stderr"):
        target = captured or options.get(name)
        fields[name] = _OUTPUTS.get(target) if type(target) is int else None
    return fields | variables(options.get("env"))


def _word(word: Any) -> Any:
    """Return one word of a command as text. The interpreter's path differs from machine to machine."""
    try:
        text = os.fsdecode(word)
    except TypeError:  # starting the command will fail, unless this is an iterator of words
        return word
    return text.replace(sys.executable, "python") if sys.executable else text


def signal_number(signal: object) -> object:
    """Return a signal as it goes in a key. Anything that is no number is left for the real call to reject."""
    return int(signal) if isinstance(signal, int) else signal


def report_redirection(options: dict[str, Any]) -> None:
    """Say so when a replayed command's output would have gone to a file that the program may read."""
    harmless = (None, subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL, 1, 2, sys.stdout, sys.stderr)
    for target in (options.get("stdout"), options.get("stderr")):
        with suppress(AttributeError, OSError, ValueError):
            target = target if target is None or isinstance(target, int) else target.fileno()
        if target not in harmless and (scope := current()):
            scope.session.mark_inexact("the output that a command wrote to a file")
