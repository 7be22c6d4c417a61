"""The run that lasts as long as the process, and holds all that no block or span does."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from otel_replay._boundary import Patcher, failsafe, process_scope, set_process_scope, untracked
from otel_replay._deliver import routes
from otel_replay._deliver.delivery import Delivery
from otel_replay._exit import hooks, status
from otel_replay._instrumentors import registry
from otel_replay._record.session import Recording
from otel_replay._runs import opening, startup
from otel_replay._settings import settings
from otel_replay.errors import UsageError
from otel_replay.tape import RunKind


def install(patch: Patcher) -> None:
    """Start the process's run for `instrument()`, unless it has one. Undoing `patch` ends that run."""
    if _open_run() is None and _start(RunKind.PROCESS):
        _hook(patch)


def start_command_run(command: list[str]) -> Recording:
    """Record all of this process as one run, for `otel-replay run`."""
    settings().under_command = True
    registry.install()
    recording = _start(RunKind.COMMAND)
    if recording is None:
        raise UsageError("This process is already being recorded or replayed.")
    recording.emitter.header.command = command
    _hook(Patcher("the command's run"))
    return recording


def _open_run() -> Recording | None:
    scope = process_scope()
    session = scope.session if scope else None
    return session if isinstance(session, Recording) and not session.ended else None


def _start(kind: RunKind) -> Recording | None:
    def make() -> Recording:
        delivery = Delivery(settings(), whole_process=True)
        return Recording(_program_name(), kind, delivery, settings(), kind is RunKind.PROCESS)

    return opening.start_process(make)


def _hook(patch: Patcher) -> None:
    """Follow the process's exit, its forks and its provider's shutdown, until `patch` is undone."""
    hooks.follow(patch, _close, _restart_in_forked_child)
    patch.listen(routes.before_provider_shutdown, _close_before_provider_shutdown)
    patch.set(sys, "excepthook", _noting_failure(sys.excepthook, patch))
    patch.on_undo(_stop)


def _program_name() -> str:
    """Return the script's or module's name. Under `otel-replay run`, `sys.argv` is not set yet."""
    words = iter(sys.orig_argv[1:])
    for word in words:
        if word == "-c":
            break
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-"):
            return word.replace("\\", "/").rpartition("/")[2]
    return "python"


def _noting_failure(previous: Callable[..., Any], patch: Patcher) -> Callable[..., None]:
    """Return an excepthook that adds the note on how to replay before the traceback is printed.

    The run stays open, since other threads may go on.
    """

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        with untracked(), failsafe("the process's failure"):
            if patch.on and (recording := _open_run()):
                recording.fail(error)
        previous(kind, error, trace)

    return excepthook


def _close(error: BaseException | None) -> None:
    if recording := _open_run():
        if status.is_unknown(error):
            recording.mark_inexact("the process's exit status could not be seen (sys.exit shows it)")
        recording.close(error)


def _stop() -> None:
    with failsafe("the end of the process's run"):
        _close(None)
    with failsafe("the process's start-up"):
        startup.forget()
    scope = process_scope()
    if scope and isinstance(scope.session, Recording):
        set_process_scope(None)


def _close_before_provider_shutdown() -> None:
    """End the run while the user's provider can still export its end. Later calls go in a new run."""
    recording = _open_run()
    if recording is None or recording.emitter.dormant:
        return
    if hooks.is_exiting():
        _close(status.ending())
    elif recording.kind is RunKind.PROCESS and (sys.exception() or recording.delivery.exporting):
        _close(sys.exception())
        _start(RunKind.PROCESS)


def _restart_in_forked_child() -> None:
    """Leave the process's run to the parent, and give the child one of its own."""
    scope = process_scope()
    if scope and isinstance(scope.session, Recording):
        scope.session.abandon()
        _start(RunKind.PROCESS)
