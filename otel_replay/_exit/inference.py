"""Works out a process's exit status on Python 3.11, at no cost to the running program.

A frame that has ended still shows its last instruction. So the main thread's bottom frame tells whether
the program returned, which is status 0. If it did not, one of these tells the status:

- `sys.exit(...)`, as in argparse and click, and `exit(...)` are patched. They count if nothing caught them.
- `raise SystemExit(main())` in the main module is traced, from the moment that `main` returns. So is
  `sys.exit(main())`, which holds the unpatched function if it is `main` that starts recording.
- `raise SystemExit(2)` or `raise SystemExit(status)` in the main module is read from its instructions.

Any other `raise SystemExit(...)` leaves the status unknown.
"""

from __future__ import annotations

import builtins
import gc
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, failsafe
from otel_replay._exit import frames

UNKNOWN = "with a status that could not be seen"

_MOST_START_UP_EVENTS = 100_000


class Inference:
    """Gathers the evidence while the program runs, and draws the conclusion in `ending`."""

    def __init__(self, patch: Patcher) -> None:
        self._patch = patch
        self._bottom: FrameType | None = None
        self._module: FrameType | None = None  # the main module's, which under `python -m` is not the bottom
        self._profile: object = None
        self._looked_at = -1  # the main module's instruction at the last look
        self._watcher: weakref.ref[_OnRelease] | None = None  # on the frame of `main()`
        self._traced: tuple[SystemExit, int] | None = None  # what the main module raised, and where
        self._exit: SystemExit | None = None  # of the call of `sys.exit` that nothing caught
        self._exit_calls: weakref.WeakValueDictionary[int, _ExitCall] = weakref.WeakValueDictionary()
        patch.rebind(_SysExit(sys.exit, self))
        quitter = type(getattr(builtins, "exit", None))
        if quitter.__module__ == "_sitebuiltins":  # not IPython's, and not absent as under PyInstaller
            patch.wrap(quitter, "__call__", self._builtin_exit)
        self.look()

    def await_program(self) -> None:
        """Profile the last moments of Python's start-up, to get the program's first frame as it starts."""
        events = 0

        def profile(frame: FrameType, _event: str, _argument: object) -> None:
            nonlocal events
            events += 1
            if frame.f_back is None and frames.is_program(frame):
                self._bottom = frame
                self._module = frame if frames.is_main_module(frame) else None
            if self._bottom or events > _MOST_START_UP_EVENTS:
                sys.setprofile(None)

        if self._bottom is None and sys.getprofile() is None:
            self._profile = profile
            sys.setprofile(profile)

    def look(self) -> None:
        """Find the program's frames, and prepare for an exit with `main()`'s result that is under way."""
        if self._module is not None and self._module.f_lasti == self._looked_at:
            return
        main = threading.main_thread().ident or 0
        stack = frames.stack(
            sys._getframe(1) if threading.get_ident() == main else sys._current_frames().get(main)
        )
        if not stack or not frames.is_program(stack[0]):
            return
        self._bottom = stack[0]
        for frame, callee in itertools.pairwise(stack):
            if frames.is_main_module(frame):
                self._module, self._looked_at = frame, frame.f_lasti
                if callee.f_trace is None and frames.exits_with_result(frame):
                    callee.f_trace = watcher = _OnRelease(self._trace_exit)
                    self._watcher = weakref.ref(watcher)
                return

    def ending(self) -> SystemExit | None:
        """Once the program has ended without a traceback, return its `SystemExit`, or None if it returned."""
        if self._bottom is not None and frames.has_returned(self._bottom):
            return None
        for reference in self._exit_calls.valuerefs():  # their exceptions are still held, as by a task
            if call := reference():
                call.conclude()
        if self._exit or self._bottom is None:  # an embedded Python has no program, and no status
            return self._exit
        if self._module and self._traced and frames.let_through(self._module, self._traced[1]):
            return self._traced[0]
        plain = frames.plain_exit(self._module) if self._module else None
        return plain or self._untraced_exit() or SystemExit(UNKNOWN)

    def release(self) -> None:
        """Let go of the program's frames, and so of its globals."""
        self._bottom = self._module = self._traced = self._exit = None
        if self._profile and sys.getprofile() is self._profile:  # the program never started
            sys.setprofile(None)

    def _untraced_exit(self) -> SystemExit | None:
        """Read the result of a `main()` whose frame was not freed, as when a traceback is in a cycle."""
        watcher = self._watcher() if self._watcher else None
        if not (watcher and self._module and frames.is_in_exit(self._module, self._looked_at)):
            return None
        held_by = [holder for holder in gc.get_referrers(watcher) if isinstance(holder, FrameType)]
        return next((frames.exit_with_returned(frame) for frame in held_by if frame.f_trace is watcher), None)

    def _builtin_exit(self, wrapped: Any, _instance: object, args: Any, kwargs: dict[str, Any]) -> Any:
        _call = _ExitCall(self, SystemExit(*args, *kwargs.values()), sys._getframe(1))  # see `_SysExit`
        return wrapped(*args, **kwargs)

    def _trace_exit(self) -> None:
        """Trace the main module's next event, which is its exit. Leave a debugger's tracing alone."""
        module = self._module
        in_main_thread = threading.current_thread() is threading.main_thread()
        if module is None or not (self._patch.on and in_main_thread) or sys.gettrace() is not None:
            return
        if module.f_lasti != self._looked_at:  # something held the callee's frame until it was too late
            return

        def trace(frame: FrameType, event: str, argument: Any) -> None:
            if event == "line" and frames.is_in_exit(frame, self._looked_at):  # it may take several lines
                return
            sys.settrace(None)
            module.f_trace = None
            if event == "exception" and isinstance(argument[1], SystemExit):
                self._traced = without_frames(argument[1]), frame.f_lasti

        module.f_trace = trace
        sys.settrace(lambda *_: None)  # Python calls a frame's trace function only if there is a global one


class _SysExit(Replacement):
    """`sys.exit`, which notes each of its calls."""

    def __init__(self, original: Callable[..., Any], inference: Inference) -> None:
        super().__init__(original, "sys")
        self._inference = inference

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with failsafe("the exit status"):
            # The exception's traceback holds this frame, and so this variable, for as long as it lives.
            _call = _ExitCall(self._inference, SystemExit(*args), sys._getframe().f_back)
        return self.__wrapped__(*args, **kwargs)


class _ExitCall:
    """One call of `sys.exit`. It lives as long as its exception, so it keeps no frame alive for longer."""

    _positions: Sequence[tuple[FrameType, int]] = ()

    def __init__(self, inference: Inference, error: SystemExit, caller: FrameType | None) -> None:
        self._inference, self._error = inference, error
        error.__context__ = sys.exception()
        self._positions = [(frame, frame.f_lasti) for frame in frames.stack(caller)]
        inference._exit_calls[id(self)] = self

    def conclude(self) -> None:
        """Make this the process's exit if every frame that led to the call let its exception through."""
        from_program = self._positions and frames.is_program(self._positions[0][0])
        if from_program and all(frames.let_through(frame, position) for frame, position in self._positions):
            self._inference._exit = self._error

    def __del__(self) -> None:
        with failsafe("the exit status"):
            self.conclude()


class _OnRelease:
    """A frame's trace function that traces nothing, and calls `action` when the frame is freed."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        pass

    def __del__(self) -> None:
        with failsafe("the exit status"):
            self._action()


def without_frames(error: SystemExit) -> SystemExit:
    """Return a copy with no traceback, so that the program's variables are freed when they would be."""
    copy = SystemExit(error.code)
    copy.__context__ = error.__context__  # for `replay --pdb`, after `except Exception: sys.exit(1)`
    return copy
