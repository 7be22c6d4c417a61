"""What sync and async child processes share: their keys, and the steps that follow a start."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from otel_replay import _codec as codec
from otel_replay._boundary import Call, OpenStep, begin, current, perform
from otel_replay._instrumentors.common.uncaptured import refuse

T = TypeVar("T")

# By process id, for os.kill and its kin.
children: WeakValueDictionary[int, Child] = WeakValueDictionary()


def _word(word: Any) -> Any:
    text = os.fsdecode(word) if isinstance(word, str | bytes | os.PathLike) else word
    # The interpreter's path differs from machine to machine.
    return text.replace(sys.executable, "python") if isinstance(text, str) and sys.executable else text


class Child:
    """A command. Its folder and environment are in no key: they differ between machines."""

    def __init__(self, args: Any) -> None:
        self.args = [_word(word) for word in args] if isinstance(args, list | tuple) else _word(args)
        words = self.args if isinstance(self.args, list) else str(self.args).split()
        program = next((str(word) for word in words if "=" not in str(word)), "")
        self.name = os.path.basename(program)
        # It was started from the tape, so there is no process behind it.
        self.recorded = False

    def call(self, action: str, **details: Any) -> Call:
        request = {"args": self.args} | {name: value for name, value in details.items() if value is not None}
        return Call("process", self.name, action, codec.key(request))

    def real(self, action: Callable[[], T]) -> Callable[[], T]:
        def act() -> T:
            if self.recorded:
                refuse(f"a live step on {self.name!r}, a process whose start came from the tape")
            return action()

        return act

    def do(self, action: str, fetch: Callable[[], T], **details: Any) -> T:
        return perform(self.call(action, **details), self.real(fetch)) if current() else self.real(fetch)()


class Feed:
    """Repeated reads of one thing, a pipe or an exit status, as the parts of one step in each run."""

    def __init__(self, child: Child, action: str) -> None:
        self.child, self.action = child, action
        self._step: OpenStep | None = None
        self._run: tuple[str, int] | None = None

    def __enter__(self) -> OpenStep:
        scope = current()
        run = (scope.session.trace_id, id(scope.session)) if scope else None
        if self._step is None or run != self._run:
            self.close()
            self._step, self._run = begin(self.child.call(self.action)), run
        return self._step

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if error_type is not None:
            self.close()

    def close(self) -> None:
        step, self._step = self._step, None
        if step:
            step.close()


def note_redirection(options: dict[str, Any]) -> None:
    """Say so when a replayed command's output would have gone to a file that the program may read."""
    for target in (options.get("stdout"), options.get("stderr")):
        with suppress(AttributeError, OSError, ValueError):
            target = target if target is None or isinstance(target, int) else target.fileno()
        harmless = (
            None,
            subprocess.PIPE,
            subprocess.STDOUT,
            subprocess.DEVNULL,
            1,
            2,
            sys.stdout,
            sys.stderr,
        )
        if target not in harmless and (scope := current()):
            scope.session.mark_inexact("the output that a command wrote to a file")
