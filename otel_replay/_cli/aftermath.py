"""Holds a replayed process between its verdict and its end, while finalisers and daemon threads still run.

The recording had ended by then, so the tape covers nothing that they do. A step or a side effect is
stopped, and a line in a file tells the command what it was.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from otel_replay._boundary import Call, OpenStep, Patcher, Scope, Session, set_process_scope
from otel_replay._cli import verdicts
from otel_replay._data.text import line
from otel_replay.errors import Abort, OtelReplayError, Refused

_EFFECTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "socket.connect"})
_MAKE_STEPS = ("_api", "_instrumentors/processes")  # where tools and `os.system` enter our code


class Aftermath(Session):
    """The session of every thread once the replay has been judged. `folder` is the command's.

    Make it before the guard is installed, so that its audit hook is called first.
    """

    replaying = True
    offline = True

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._replay = Session()
        self._guard: Any = None
        self._teardown = _Teardown()
        self.background = Scope(self)

    def succeed(self, root: Scope) -> None:
        """Take over from the finished replay whose first task is `root`, until the process is gone."""
        self._replay = replay = root.session
        self.trace_id, self.format = replay.trace_id, replay.format
        self._guard = replay.guard(root)
        self._teardown.file = verdicts.open_late_calls(self._folder)
        self._guard.refuse, self._guard.mark_inexact = self.abort, self._allowed
        set_process_scope(self.background)
        replay.ended = True
        # Python empties its modules from the last to the first.
        last = next(name for name in reversed(list(sys.modules)) if name.startswith("otel_replay."))
        Patcher.lasts_as_long_as = self._teardown.first_to_go = sys.modules[last]

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        if call.dummy is not None:
            return self._replay.begin(call, scope, site)
        self.abort(Refused(f"Replay refused to run {call.name}{f'   ({site})' if site else ''}"))

    def recall(self, name: str) -> bytes | None:
        return self._replay.recall(name)

    def guard(self, scope: Scope) -> Any:
        return self._guard

    def _allowed(self, clause: str) -> None:
        self._teardown.tell(verdicts.ALLOWED + line(clause, 300))

    def abort(self, error: OtelReplayError) -> NoReturn:
        self._teardown.tell(line(str(error).partition("\n")[0], 300))
        raise Abort(error)


class _Teardown:
    """Tells of what the very last finalisers try, when Python has emptied our modules and even `builtins`.

    A step then fails before its body runs. All that is needed to notice that is kept on this object.
    """

    def __init__(self) -> None:
        self.file = -1
        self.first_to_go: Any = None
        self._write, self._stop = os.write, Abort(Refused("The replay has ended."))
        self._steps = tuple(f"{Path(__file__).parents[1] / part}{os.sep}" for part in _MAKE_STEPS)
        watched = _EFFECTS | {"sys.unraisablehook"}

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in watched and self.first_to_go and self.first_to_go.__name__ is None:
                self._check(event, arguments)

        sys.addaudithook(audit)

    def tell(self, text: str) -> None:
        """Give the command one line about a late call."""
        self._write(self.file, f"{text}\n".encode(errors="replace"))

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "sys.unraisablehook":
            self.tell(f"Replay refused to let a finaliser use {event}")
            raise self._stop
        first = last = arguments[1].exc_traceback
        while last and not last.tb_frame.f_code.co_filename.startswith(self._steps):
            last = last.tb_next
        if last and arguments[1].exc_type is not self._stop.__class__:
            code = first.tb_frame.f_code
            site = f"{code.co_filename.rpartition('/')[2]}:{first.tb_lineno} in {code.co_name}"
            self.tell(f"Replay refused to run a tool or a command   ({site})")
