"""Puts the command that replays a request into the traceback of an exception that is logged in it.

A framework logs an exception before the run can know that it fails. The note is on the exception only while
the logger formats it, since the program may go on to put that exception into its response.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current
from otel_replay._runs.lasting import Lasting

# The function in which each logger formats an exception, and how to get that from its arguments.
_FORMATTERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "logging": ("Formatter.formatException", lambda args: args[0][1]),
    "loguru._handler": ("Handler.emit", lambda args: args[0]["exception"].value),
    "falcon.app": ("App._python_error_handler", lambda args: args[2]),
}


def install(patch: Patcher) -> None:
    """Patch each logger once it is imported."""
    for module in _FORMATTERS:
        patch.later(module, _patch_logger)


def _patch_logger(module: ModuleType, patch: Patcher) -> None:
    path, exception_of = _FORMATTERS[module.__name__]

    def formats(wrapped: Any, _formatter: Any, args: Any, kwargs: Any) -> Any:
        scope, error = current(), None
        run = scope.session if scope else None
        if isinstance(run, Lasting) and not run.emitter.dormant:
            with contextlib.suppress(AttributeError, LookupError, TypeError):  # it was given none
                error = exception_of(args)
        if not (run and isinstance(error, Exception)):
            return wrapped(*args, **kwargs)
        attributes, note = vars(error), f"To replay this run: otel-replay replay {run.trace_id}"
        before = attributes.get("__notes__", [])
        if type(before) is not list or note in before:
            return wrapped(*args, **kwargs)
        attributes["__notes__"] = [*before, note]
        try:
            return wrapped(*args, **kwargs)
        finally:
            if before:
                attributes["__notes__"] = before
            else:
                attributes.pop("__notes__", None)

    owner, _, method = path.partition(".")
    if hasattr(getattr(module, owner, None), method):
        patch.wrap(module, path, formats, outside_runs=False)
