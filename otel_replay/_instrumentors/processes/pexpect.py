"""A command that pexpect runs on a terminal of its own. Each call that reaches the process is a step."""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from otel_replay._boundary import RAW, Original, Patcher, begin, current, require, untracked
from otel_replay._boundary.requirements import require_parameters
from otel_replay._instrumentors.common.uncaptured import reach
from otel_replay._instrumentors.processes.child import Child, Feed, signal_number

# The methods of `spawn` whose arguments, if any, are plain values that go in the key.
_ACTIONS = (
    *("close", "wait", "isalive", "terminate", "sendcontrol", "sendeof", "sendintr"),
    *("getecho", "setecho", "waitnoecho", "getwinsize", "setwinsize"),
)
# What those change on a `spawn`.
_STATUS = ("status", "exitstatus", "signalstatus", "terminated", "closed", "flag_eof")
_ASKS_FOR_SECRET = re.compile(r"(?i)\b(?:password|passphrase|passcode|secret|token|pin)\b[^\n]*[:?>]\s*$")


@dataclass(slots=True)
class _State:
    """What is kept on a `spawn`, as `_replay_state`."""

    child: Child
    output: Feed
    last_read: str = ""
    # Redaction may move the border between two chunks into a character.
    decoder: codecs.IncrementalDecoder = field(
        default_factory=lambda: codecs.getincrementaldecoder("utf-8")("surrogateescape")
    )


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `pexpect.pty_spawn`."""
    spawn = module.spawn
    require(spawn, "_spawn", "_log", "_buffer", "_coerce_send_string")
    require_parameters(spawn._spawn, "command", "args")
    require_parameters(spawn.interact, "escape_character", "input_filter", "output_filter")
    patch.wrap(spawn, "_spawn", _start, outside_runs=False)
    wrappers = {"read_nonblocking": _read, "send": _send, "kill": _kill, "interact": _interact}
    wrappers |= {"fileno": _fileno} | {name: partial(_act, name) for name in _ACTIONS}
    for name, wrapper in wrappers.items():
        patch.wrap(spawn, name, wrapper, unless=_is_unrecorded)
    patch.wrap(module.ptyprocess.PtyProcess, "__del__", _finalise, outside_runs=False)


def _is_unrecorded(spawn: Any) -> bool:
    """Tell whether the calls of a `spawn` are real and no steps."""
    state: _State | None = vars(spawn).get("_replay_state")
    return not (state and (state.child.from_tape or current()))


def _start(wrapped: Original, spawn: Any, args: Any, kwargs: Any) -> None:
    scope = current()
    if scope is None or scope.session.format < 3:
        wrapped(*args, **kwargs)
        return
    given = dict(zip(("command", "args"), args, strict=False)) | kwargs
    words = [given["command"], *given["args"]] if given.get("args") else given["command"]
    child = Child(words, {"cwd": spawn.cwd, "env": spawn.env, "encoding": spawn.encoding})

    def start() -> dict[str, Any]:
        wrapped(*args, **kwargs)
        return {"pid": spawn.pid, "command": spawn.command, "args": spawn.args, "name": spawn.name}

    step = begin(child.call("spawn"))
    started = step.pull(start, last=True)
    if not step.live:
        child.from_tape = True
        vars(spawn).update({name: started[name] for name in ("pid", "command", "args", "name")})
        spawn.ptyproc, spawn.terminated, spawn.closed = SimpleNamespace(flag_eof=False), False, False
    child.started(spawn.pid)
    spawn._replay_state = _State(child, Feed(child, "output"))


def _step(spawn: Any, action: str, fetch: Callable[[], Any], **details: Any) -> tuple[Any, bool]:
    """Make a step that also updates the status of `spawn`. Return its result, and whether it was live."""
    live = False

    def with_status() -> dict[str, Any]:
        nonlocal live
        live = True
        return {"result": fetch()} | {name: getattr(spawn, name) for name in _STATUS}

    outcome = spawn._replay_state.child.perform(action, with_status, **details)
    if not live:
        for name in _STATUS:
            setattr(spawn, name, outcome[name])
    if spawn.closed:
        spawn._replay_state.output.close()
    return outcome["result"], live


def _act(action: str, wrapped: Original, spawn: Any, args: Any, kwargs: Any) -> Any:
    return _step(spawn, action, partial(wrapped, *args, **kwargs), given=[*args, *kwargs.values()] or None)[0]


def _kill(wrapped: Original, spawn: Any, args: Any, kwargs: Any) -> None:
    signal = signal_number(args[0] if args else kwargs.get("sig"))
    _step(spawn, "signal", partial(wrapped, *args, **kwargs), signal=signal)


def _send(wrapped: Original, spawn: Any, args: Any, kwargs: Any) -> Any:
    text = spawn._coerce_send_string(args[0] if args else kwargs.get("s"))
    state: _State = spawn._replay_state
    is_secret = _ASKS_FOR_SECRET.search(state.last_read)  # what answers such a prompt stays off the tape
    count, live = _step(spawn, "send", partial(wrapped, *args, **kwargs), input=None if is_secret else text)
    if not live:
        spawn._log(text, "send")
    return count


def _read(wrapped: Original, spawn: Any, args: Any, kwargs: Any) -> Any:
    """Read one chunk, as a part of the step that holds the command's output."""
    state: _State = spawn._replay_state
    read = []

    def fetch() -> bytes:
        read.append(chunk := wrapped(*args, **kwargs))
        return chunk.encode(errors="surrogateescape") if isinstance(chunk, str) else bytes(chunk)

    try:
        with state.output as step:
            data = step.pull(state.child.if_real(fetch), RAW)
    except sys.modules["pexpect"].EOF as end:
        _step(spawn, "status", lambda: None)  # pexpect has looked whether the command has exited
        wrapped.raises(end)
        raise
    state.last_read = (state.last_read + data.decode(errors="replace"))[-200:]
    if read:
        return read[0]
    chunk = data if spawn.encoding is None else state.decoder.decode(data)
    spawn._log(chunk, "read")
    return chunk


def _interact(wrapped: Original, spawn: Any, args: Any, kwargs: Any) -> None:
    """Keep what the command showed while a person had its terminal. What they typed is not kept."""
    given = dict(zip(("escape_character", "input_filter", "output_filter"), args, strict=False)) | kwargs
    if given.get("input_filter") or spawn.logfile or spawn.logfile_read or spawn.logfile_send:
        reach("a pexpect interact() that has an input filter or a log file")
    output_filter, chunks = given.pop("output_filter", None) or bytes, []

    def keep(chunk: bytes) -> Any:
        chunks.append(chunk)
        return output_filter(chunk)

    def interact() -> bytes:
        wrapped(**given, output_filter=keep)
        return b"".join(chunks)

    output, live = _step(spawn, "interact", interact)
    if not live:
        spawn._buffer = spawn.buffer_type()
        shown = output_filter(output) if output else b""
        print(shown.decode(errors="replace"), end="", file=sys.__stdout__, flush=True)


def _fileno(wrapped: Original, spawn: Any, args: Any, kwargs: Any) -> Any:
    reach(f"reads or writes on the file descriptor of {spawn._replay_state.child.name!r}'s terminal")
    return wrapped(*args, **kwargs)


def _finalise(wrapped: Original, _process: Any, args: Any, kwargs: Any) -> None:
    """End a command that was dropped, off the tape: a replay has no process to end."""
    with untracked():
        wrapped(*args, **kwargs)
