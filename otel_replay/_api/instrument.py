"""`instrument()` and `uninstrument()`, which switch recording on and off for the whole process."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from otel_replay._boundary import Patcher, callsite, current, process_scope, rebinding
from otel_replay._deliver import delivery
from otel_replay._instrumentors import registry
from otel_replay._instrumentors.runtime import trace_ids
from otel_replay._runs import lasting, process_run, span_runs
from otel_replay._settings import configure
from otel_replay._web import capture, logged, servers

_lock = threading.RLock()
run_patchers: list[Patcher] = []  # those that start runs, beside the instrumentors'


def instrument(
    *,
    tracer_provider: Any = None,
    store: str | os.PathLike[str] | None = None,
    keep: str | None = None,
    redact: object = None,
    exclude: str | Iterable[str] = (),
) -> None:
    """Record from now on. Calling it again changes the settings.

    Args:
        tracer_provider: The OpenTelemetry provider that carries the tape. By default, the global one.
        store: The folder of the local store.
        keep: "all", or "failures" to export only the tapes of runs that fail or are kept.
        redact: A pattern, a function from str to str, or a list of those, applied after the built-in rules.
        exclude: The names of instrumentors to leave out, such as "files" or "environment".

    Raises:
        UsageError: An argument, or its `OTEL_REPLAY_*` variable, can't be right.
    """
    callsite.claim(callsite.module_name(sys._getframe(1).f_globals))
    excluded = registry.checked([exclude] if isinstance(exclude, str) else exclude)
    with _lock, rebinding.one_pass():
        configure(tracer_provider, store, keep, redact)
        registry.install(excluded)
        if not run_patchers:
            run_patchers.extend(map(Patcher, ("the process", "each span's run", "each web request")))
            process, spans, requests = run_patchers
            process_run.install(process)
            lasting.install(process)
            spans.later("opentelemetry.sdk.trace", span_runs.install)
            for seams in (capture, servers, logged):
                seams.install(requests)


def uninstrument() -> None:
    """End the process's run, export what waits, and take off every patch, hook and thread.

    It may wait a few seconds for a collector that does not answer. `instrument()` works again afterwards.
    In a process that is being replayed it does nothing, since the patches are what guards that.
    """
    if (scope := process_scope()) and scope.session.replaying:
        return
    with _lock:
        while run_patchers:
            run_patchers.pop().undo()
        delivery.shut_down()
        registry.uninstall()


def current_trace_id() -> str | None:
    """Return the trace id of the run that is being recorded or replayed, or None outside every run.

    In a fork, and in a replay of the fork's own trace, it is the id of the trace that was forked.
    """
    scope = current()
    return trace_ids.of_run(scope) if scope else None
