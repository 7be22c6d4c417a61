"""What keeps the real files as they are during one replay, and who may change them all the same."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType

from otel_replay._boundary import callsite, process_scope, untracked
from otel_replay._boundary.callsite import Role
from otel_replay._guard.overlay.changes import Overlay

# What these write on their own account is part of running or examining the program, not of the program.
_TOOLS = (
    *("_pytest.", "pytest_cov.", "xdist.", "execnet.", "hypothesis.", "coverage.", "ipykernel."),
    *("IPython.core.history.", "bdb.", "pdb.", "ipdb.", "pudb.", "debugpy.", "pydevd", "_pydev"),
)
_CALLS_FOR_THE_TEST = (
    "_pytest.python_api.",
    "_pytest.raises.",
)  # as in `pytest.raises(OSError, os.remove, x)`


# The files instrumentor is told here as a replay begins, and as it ends whether its overlay is discarded.
on_begin: list[Callable[[], None]] = []
on_end: list[Callable[[Overlay, bool], None]] = []


class ProtectedPaths:
    """The overlay of one replay. A replay inside one that holds the whole process shares that one's.

    With `allowed`, the replay's writes are real and the overlay stays empty.
    """

    def __init__(self, allowed: bool) -> None:
        self.overlay = _overlay_of_process() or Overlay()
        self._allowed = allowed
        for listener in on_begin:
            listener()

    def close(self) -> None:
        """Throw the overlay away, unless the process is replayed: its exit handlers still need it."""
        discarded = _overlay_of_process() is not self.overlay
        with untracked():
            for listener in () if self._allowed else on_end:
                listener(self.overlay, discarded)
            if discarded:
                with self.overlay.lock:
                    self.overlay.discard()


def _overlay_of_process() -> Overlay | None:
    process = process_scope()
    guard = process.session.guard(process) if process else None
    return guard.paths.overlay if guard else None


def on_a_tools_account() -> bool:
    """Tell whether a debugger or test runner is itself the caller, through the standard library at most."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        origin = callsite.origin(frame)
        module = origin.name.partition(":")[0] + "."
        if origin.role is Role.USER or module.startswith(_CALLS_FOR_THE_TEST):
            return False
        if module.startswith(_TOOLS):
            return True
        if origin.package not in sys.stdlib_module_names and origin.package not in ("otel_replay", "wrapt"):
            return False
        frame = frame.f_back
    return False
