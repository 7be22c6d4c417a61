"""`Popen`: the start, each pipe, each write and the end of a process are steps of their own."""

from __future__ import annotations

import inspect
import io
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

from otel_replay._boundary import Original, Patcher, Role, begin, callsite, current, require, untracked
from otel_replay._instrumentors.processes.child import (
    Child,
    Feed,
    report_redirection,
    signal_number,
)
from otel_replay._instrumentors.processes.pipes import recorded_stream

_OPTIONS = list(inspect.signature(subprocess.Popen).parameters)
_PIPES = ("stdin", "stdout", "stderr")

# `communicate` calls `self.wait()`, which a pipeline's last process may have made wait for the others too.
_waited_for: ContextVar[list[Any] | None] = ContextVar("otel_replay.waited_for", default=None)
_from_tape: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by process id


@dataclass(slots=True)
class _State:
    """What is kept on a `Popen`, as `_replay_state`."""

    child: Child
    polls: Feed
    skips_finalisers: bool  # an older tape holds their calls as steps
    cleaned_up: bool = False  # a finaliser may have seen its end, and no step has yet


def options_of(args: Any, kwargs: Any) -> dict[str, Any]:
    """Return the arguments of a `Popen` by name."""
    return dict(zip(_OPTIONS, args, strict=False), **kwargs)


def _start(wrapped: Original, process: Any, args: Any, kwargs: Any) -> None:
    options = options_of(args, kwargs)
    if "args" not in options or _is_for_asyncio():
        wrapped(*args, **kwargs)
        return
    child, scope = Child(options["args"], options), current()

    def start() -> Any:
        wrapped(*args, **kwargs)
        return process.pid

    step = begin(child.call("start"))
    pid = step.pull(start, last=True)
    if not step.live:
        child.from_tape, _from_tape[pid] = True, process
        report_redirection(options)
        _set_up_without_process(process, pid, options)
    child.started(pid)
    process._replay_state = _State(child, Feed(child, "poll"), scope is None or scope.session.format > 2)
    for label in _PIPES:
        if options.get(label) == subprocess.PIPE:
            setattr(process, label, recorded_stream(child, label, getattr(process, label), options))


def _set_up_without_process(process: Any, pid: int, options: dict[str, Any]) -> None:
    """Give a `Popen` the attributes that its `__init__` would have."""
    process._waitpid_lock = threading.Lock()
    encoding, errors = options.get("encoding"), options.get("errors")
    vars(process).update(
        dict.fromkeys((*_PIPES, "returncode")),
        args=options["args"],
        pid=pid,
        encoding=encoding,
        errors=errors,
        pipesize=options.get("pipesize", -1),
        text_mode=encoding or errors or options.get("text") or options.get("universal_newlines"),
        _sigint_wait_secs=0,
    )


def _is_for_asyncio() -> bool:
    """Tell whether an event loop is making this `Popen`. Such a process is recorded higher up."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("otel_replay.", "wrapt")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("asyncio.")


def _state_of(process: Any) -> _State | None:
    """Return the state of a process whose calls are steps now, or can't be made for real."""
    state: _State | None = vars(process).get("_replay_state")
    if state and (waited := _waited_for.get()) is not None:
        waited.append(process)
    return state if state and (state.child.from_tape or current()) else None


def _is_cleaning_up(state: _State) -> bool:
    """Tell whether a library's finaliser is the caller, as when GitPython ends the commands that it keeps.

    The garbage collector gets to one at another time in each process, so its calls are no steps.
    """
    frame: FrameType | None = sys._getframe(1)
    while state.skips_finalisers and frame and callsite.origin(frame).role is not Role.USER:
        if frame.f_code.co_name == "__del__":
            return True
        frame = frame.f_back
    return False


def _clean_up(call: Callable[[], Any], process: Any, state: _State) -> Any:
    """Make a finaliser's call off the tape. A process from the tape counts as one that has ended."""
    if state.child.from_tape:
        return process.returncode or 0
    state.cleaned_up = _end_is_unseen(process, state)
    with untracked():
        return call()


def _end_is_unseen(process: Any, state: _State) -> bool:
    """Tell whether no step has given the exit status of the process yet."""
    return process.returncode is None or state.cleaned_up


def _poll(wrapped: Original, process: Any, args: Any, kwargs: Any) -> Any:
    state = _state_of(process)
    if state is None or args or kwargs:
        return wrapped(*args, **kwargs)
    if _is_cleaning_up(state):
        return _clean_up(partial(wrapped, *args, **kwargs), process, state)
    if _end_is_unseen(process, state):
        with state.polls as step:
            _set_returncode(process, state, step.pull(state.child.if_real(wrapped)))
    return process.returncode


def _wait(wrapped: Original, process: Any, args: Any, kwargs: Any) -> Any:
    state = _state_of(process)
    if state is None:
        return wrapped(*args, **kwargs)
    if _is_cleaning_up(state):
        return _clean_up(partial(wrapped, *args, **kwargs), process, state)
    if _end_is_unseen(process, state):
        _set_returncode(process, state, state.child.perform("wait", partial(wrapped, *args, **kwargs)))
    return process.returncode


def _set_returncode(process: Any, state: _State, returncode: int | None) -> None:
    if returncode is not None:
        process.returncode, state.cleaned_up = returncode, False
        state.polls.close()


def _communicate(wrapped: Original, process: Any, args: Any, kwargs: Any) -> Any:
    state = _state_of(process)
    if state is None:
        return wrapped(*args, **kwargs)
    live = False

    def communicate() -> dict[str, Any]:
        nonlocal live
        live = True
        waited: list[Any] = []
        token = _waited_for.set(waited)
        try:
            stdout, stderr = wrapped(*args, **kwargs)
        finally:
            _waited_for.reset(token)
        others = [[other.pid, other.returncode] for other in waited if other is not process]
        result = {"returncode": process.returncode, "stdout": stdout, "stderr": stderr}
        return result | {"others": others} if others else result

    try:
        result = state.child.perform(
            "communicate", communicate, input=args[0] if args else kwargs.get("input")
        )
    except subprocess.TimeoutExpired:
        if state.child.from_tape:
            _close(process.stdin)
        raise
    if not live:
        _close(process.stdin, process.stdout, process.stderr)
        for pid, returncode in result.get("others", ()):
            if (other := _from_tape.get(pid)) is not None:
                _set_returncode(other, other._replay_state, returncode)
    _set_returncode(process, state, result["returncode"])
    return result["stdout"], result["stderr"]


def _close(*streams: Any) -> None:
    """Close the pipes that a real `communicate` would have."""
    with untracked():
        for stream in filter(None, streams):
            with suppress(BrokenPipeError):
                stream.close()


def _send_signal(wrapped: Original, process: Any, args: Any, kwargs: Any) -> None:
    state = _state_of(process)
    if state is None or not (args or "sig" in kwargs):
        wrapped(*args, **kwargs)
        return

    def send() -> Any:
        wrapped(*args, **kwargs)
        return process.returncode

    if _is_cleaning_up(state):
        _clean_up(partial(wrapped, *args, **kwargs), process, state)
    elif _end_is_unseen(process, state):
        signal = signal_number(args[0] if args else kwargs["sig"])
        _set_returncode(process, state, state.child.perform("signal", send, signal=signal))


def install(patch: Patcher) -> None:
    """Patch the methods of `Popen` that reach the process."""
    require(subprocess.Popen, "_child_created", "_sigint_wait_secs", "_waitpid_lock")
    require(io.FileIO, "_dealloc_warn")
    patch.wrap(subprocess.Popen, "__init__", _start)
    patch.wrap(subprocess.Popen, "poll", _poll)
    patch.wrap(subprocess.Popen, "wait", _wait)
    patch.wrap(subprocess.Popen, "communicate", _communicate)
    patch.wrap(subprocess.Popen, "send_signal", _send_signal)
