"""The runs that `instrument()` alone gives: the process's own, and one for each outermost span."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Patcher, process_scope, set_process_scope
from otel_replay._deliver import routes
from otel_replay._deliver.delivery import Delivery
from otel_replay._exit import hooks as ending
from otel_replay._instrumentors import registry
from otel_replay._record.session import Recording
from otel_replay._runs import opening
from otel_replay._settings import settings, store_every_step
from otel_replay.errors import UsageError


def install(patch: Patcher) -> None:
    if _open() is None:
        _start("process")
        patch.on_undo(_stop)
    if routes.otlp_protocol():
        ending.watch_sigterm()


def start_process_run(kind: str, command: list[str] | None = None) -> Recording:
    """Record all of this process as one run, step by step into the store, for `otel-replay run`."""
    store_every_step()
    registry.install()
    recording = _start(kind)
    if recording is None:
        raise UsageError("This process is already being recorded or replayed.")
    recording.emitter.header.command = command or []
    if routes.otlp_protocol():
        ending.watch_sigterm()
    return recording


def _open() -> Recording | None:
    scope = process_scope()
    session = scope.session if scope else None
    return session if isinstance(session, Recording) and not session.ended else None


def _start(kind: str) -> Recording | None:
    def make() -> Recording:
        delivery = Delivery(settings(), whole_process=True)
        return Recording(_program(), kind, delivery, settings(), implicit=kind == "process")

    recording = opening.start_process(make)
    if recording:
        ending.at_process_end(_close)
        if not isinstance(sys.excepthook, _Noting):
            sys.excepthook = _Noting(sys.excepthook)
    return recording


def _program() -> str:
    """The script's or module's name. Under `otel-replay run`, sys.argv is not set yet."""
    words = iter(sys.orig_argv[1:])
    for word in words:
        if word == "-c":
            break
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-"):
            return word.replace("\\", "/").rpartition("/")[2]
    return "python"


@dataclasses.dataclass
class _Noting:
    """An excepthook. The run stays open for other threads, but its note has to be in the traceback."""

    previous: Callable[..., Any]

    def __call__(self, kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if recording := _open():
            recording.fail(error)
        self.previous(kind, error, traceback)


def _close(error: BaseException | None) -> None:
    if recording := _open():
        recording.close(error)


def _stop() -> None:
    if _open():
        _close(None)
        set_process_scope(None)
    ending.forget(_close)
    if isinstance(sys.excepthook, _Noting):
        sys.excepthook = sys.excepthook.previous


def _before_shutdown() -> None:
    """The user's provider is about to shut down: the last moment at which it can carry the run's end."""
    recording = _open()
    if recording is None or recording.emitter.dormant:
        return
    if ending.exiting():
        recording.close(ending.error())
    elif recording.kind == "process" and (sys.exception() or recording.delivery.exporting):
        recording.close(sys.exception())
        _start("process")


def _in_forked_child() -> None:
    """By now the parent's runs are abandoned."""
    scope = process_scope()
    if scope and isinstance(scope.session, Recording):
        scope.session.abandon()
        _start("process")


routes.before_shutdown.append(_before_shutdown)
ending.after_fork(_in_forked_child)
