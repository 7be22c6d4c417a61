"""`instrument()`: puts each instrumentor on its library, once the program has imported that."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from otel_replay._boundary import Patcher, callsite, current
from otel_replay._instrumentors import registry
from otel_replay._runs import process_run, span_runs
from otel_replay._settings import configure
from otel_replay._web import capture

_lock = threading.RLock()
_run_patchers: list[Patcher] = []  # those that start runs, beside the instrumentors'


def instrument(
    *,
    tracer_provider: Any = None,
    store: str | os.PathLike[str] | None = None,
    keep: str | None = None,
    redact: object = None,
    exclude: str | Iterable[str] = (),
) -> None:
    """Record from now on. Calling it again changes the settings.

    `tracer_provider` defaults to the global one. `store` is a folder. `keep` is "all" or "failures".
    `redact` is a pattern, a function from str to str, or a list of those. `exclude` names
    instrumentors to leave out.
    """
    callsite.claim(callsite.module_name(sys._getframe(1).f_globals))
    excluded = registry.checked([exclude] if isinstance(exclude, str) else exclude)
    with _lock:
        configure(tracer_provider, store, keep, redact)
        registry.install(excluded)
        if not _run_patchers:
            _run_patchers.extend(map(Patcher, ("the process", "each span's run", "each web request")))
            process, spans, requests = _run_patchers
            process_run.install(process)
            spans.later("opentelemetry.sdk.trace", span_runs.install)
            for module in capture.APPS:
                requests.later(module, capture.install)


def uninstrument() -> None:
    """End the process's run, and take off every patch."""
    with _lock:
        while _run_patchers:
            _run_patchers.pop().undo()
        registry.uninstall()
        if guard := sys.modules.get("otel_replay._guard.guard"):
            guard.uninstall()


def current_trace_id() -> str | None:
    """The trace id of the run that is being recorded or replayed, for logs and error pages."""
    scope = current()
    return scope.session.trace_id if scope else None
