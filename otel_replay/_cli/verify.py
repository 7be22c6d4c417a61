"""`otel-replay run --verify`: replays what was just recorded, and says what stands in the way."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from otel_replay._cli import launch
from otel_replay._storage.sources.finding import find
from otel_replay.errors import Diverged, OtelReplayError
from otel_replay.tape import Tape

_NOT_EXACT = Diverged.exit_status
_OURS = "otel-replay: "  # starts all that the `replay` command says
_STOPPING = [
    getattr(signal, name) for name in ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_LEAST_PATIENCE = 60  # seconds that a replay may take, and on top of that:
_PATIENCE_FACTOR = 10  # times as long as its recording
_LAST_SAID = 1 << 16  # bytes at the end of a replay's stderr, in which its verdict is looked for


@contextmanager
def watching_for_stop() -> Iterator[Callable[[], bool]]:
    """Give a function that tells whether a signal has asked this process to stop, whatever handled it."""
    heard, told = socket.socketpair()
    with heard, told:
        heard.setblocking(False)
        told.setblocking(False)

        def was_stopped() -> bool:
            with suppress(BlockingIOError):
                return any(number in _STOPPING for number in heard.recv(_LAST_SAID))
            return False

        previous = signal.set_wakeup_fd(told.fileno(), warn_on_full_buffer=False)
        try:
            yield was_stopped
        finally:
            signal.set_wakeup_fd(previous)


def verify(traces: list[str], status: int, stopped: bool) -> int:
    """Replay each trace of a command that ended with `status`, and return the status to end with.

    That is the command's own if all were exact. One that was `stopped` by a signal is not replayed,
    since no such signal would end its replay.
    """
    if stopped or status < 0:
        launch.say("Not verified: the program was stopped by a signal, which a replay would not get.")
        return status or _NOT_EXACT
    try:
        exact = [_is_exact(trace_id) for trace_id in traces]
    except _Interrupted as interruption:
        launch.say("Not verified: the replay was interrupted.")
        return -interruption.number
    return status if all(exact) else _NOT_EXACT


class _Interrupted(BaseException):
    """A signal has asked this process to stop during a replay."""

    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, _frame: object) -> None:
    raise _Interrupted(number)


def _is_exact(trace_id: str) -> bool:
    """Replay one trace, and say how that went."""
    for number in _STOPPING:
        signal.signal(number, _interrupt)
    try:
        tape = find(trace_id, None).tape
    except OtelReplayError as error:
        launch.say(f"Not verified: {error}")
        return False
    if tape.closed:
        verdict = _replay(tape)
    else:
        verdict = "Its tape was never closed: the process was killed, or is still running."
    if verdict.startswith(f"Replayed {trace_id} exactly"):
        launch.say(f"Verified. {verdict.splitlines()[0]}")
        return True
    # A report that has diverged omits the gaps, and any other may cut them short.
    gaps = [f"  - {gap}" for gap in tape.gaps if gap not in verdict]
    heading = f"Trace {trace_id} does not replay as it was recorded."
    launch.say("\n".join([heading, verdict, *(["Gaps in the recording:", *gaps] if gaps else [])]))
    return False


def _replay(tape: Tape) -> str:
    """Run the `replay` command, away from the user's terminal, and return its verdict."""
    limit = _LEAST_PATIENCE + _PATIENCE_FACTOR * (tape.end_ns - tape.start_ns) / 1e9
    command = [sys.executable, "-P", "-m", "otel_replay", "replay", tape.trace_id]
    if tape.gaps:  # one may be a native client, whose effects only the kernel's guard can stop
        command.append("--sealed")
    with tempfile.TemporaryFile() as said, _unseen_stdout() as stdout:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=said, start_new_session=True
        )
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            return f"Its replay had not ended after {limit:.0f} seconds, and was stopped."
        finally:
            _stop(process)
        said.seek(max(0, said.seek(0, os.SEEK_END) - _LAST_SAID))
        _, found, verdict = said.read().decode(errors="replace").rpartition(_OURS)
    return verdict.rstrip() if found else f"Its replay ended with status {status}, and gave no verdict."


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a replay that is still running, with its program. Its command gets a moment to clean up."""
    if process.poll() is not None:
        return
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(2)
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # none of its group is left
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def _unseen_stdout() -> Iterator[int]:
    """A descriptor that discards its input. It is a terminal if ours is, which changes what is printed."""
    if sys.platform == "win32" or not os.isatty(1):
        yield subprocess.DEVNULL
        return
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, termios.tcgetwinsize(1))

    def discard() -> None:
        with suppress(OSError), open(screen, "rb", buffering=0) as shown:
            while shown.read(_LAST_SAID):
                pass

    threading.Thread(target=discard, daemon=True).start()
    try:
        yield terminal
    finally:
        os.close(terminal)
