"""Sees an exception being logged, printed, put on a span, or turned into a server's error response.

Loggers find their caller by counting frames, so each seam is one that has returned before they look.
"""

from __future__ import annotations

import logging
import sys
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, fault, require, require_parameters
from otel_replay._instrumentors.outputs.handled import report

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch the places where `module` is given an exception to report."""
    _INSTALLERS[module.__name__](module, patch)


def _logged(level: int, error: object) -> None:
    """Report the exception of a log record. Lower levels are on in one place and off in another."""
    if level >= logging.WARNING:
        report(error or sys.exception(), named=error is not None)


def _logging(module: Any, patch: Patcher) -> None:
    def make_record(wrapped: Original, _logger: Any, args: Arguments, kwargs: Keywords) -> Any:
        record = wrapped(*args, **kwargs)
        if record.levelno >= logging.WARNING:
            # Loggers wrap what they are given as `exc_info`, and a message's argument may be an exception.
            given = [each for each in (record.exc_info, record.args) if type(each) is tuple]
            named = [item for items in [*given, (record.msg,)] for item in items if _is_exception(item)]
            _logged(record.levelno, named[0] if named else None)
        return record

    patch.wrap(module.Logger, "makeRecord", make_record, outside_runs=False)


def _is_exception(value: object) -> bool:
    return issubclass(type(value), BaseException)  # `isinstance` would wake a lazy proxy


def _loguru(module: Any, patch: Patcher) -> None:
    def emit(wrapped: Original, _handler: Any, args: Arguments, kwargs: Keywords) -> Any:
        record = args[0]
        _logged(record["level"].no, record["exception"] and record["exception"].value)
        return wrapped(*args, **kwargs)

    require_parameters(module.Handler.emit, "record")
    patch.wrap(module.Handler, "emit", emit, outside_runs=False)


def _structlog(module: Any, patch: Patcher) -> None:
    def figure_out(wrapped: Original, /, *args: Any, **kwargs: Any) -> Any:
        if found := wrapped(*args, **kwargs):
            report(found[1])
        return found

    require(module, "_figure_out_exc_info")
    patch.intercept(module._figure_out_exc_info, figure_out)


def _reports_argument(wrapped: Original, _instance: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Report the first exception that a call is given."""
    report(next(filter(_is_exception, [*args, *kwargs.values()]), None))
    return wrapped(*args, **kwargs)


def _traceback(module: Any, patch: Patcher) -> None:
    def formats(wrapped: Original, /, *args: Any, **kwargs: Any) -> Any:
        # Loggers and spans format exceptions too, and are followed by their own rules.
        given = next(filter(_is_exception, args), sys.exception())
        report(given, named=False, through=("otel_replay", "traceback"))
        return wrapped(*args, **kwargs)

    for function in (module.print_exception, module.format_exception):
        patch.intercept(function, formats)


def _recording_span(module: Any, patch: Patcher) -> None:
    patch.wrap(module.Span, "record_exception", _reports_argument, outside_runs=False)


def _other_span(module: Any, patch: Patcher) -> None:
    """Treat a span that records nothing like one that does, since a replay is often traced otherwise."""
    handling = sys.exception

    def is_recording(self: Any) -> bool:
        if handling() is not None:
            try:
                # `use_span` asks this as an exception leaves the span's block, and records it if so.
                caller = sys._getframe(1)
                if caller.f_code.co_name == "use_span" and caller.f_locals.get("record_exception"):
                    report(handling())
            except Exception as error:
                fault(error, "a handled exception")
        return False

    patch.set(module.NonRecordingSpan, "is_recording", is_recording)
    patch.wrap(module.NonRecordingSpan, "record_exception", _reports_argument, outside_runs=False)


def _all_is_well(_response: object) -> bool:
    return sys.exception() is None


def _responds(wrapped: Original, response: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Report the exception that is being handled while a server error's response is made."""
    result = wrapped(*args, **kwargs)
    if getattr(response, "status_code", 0) >= 500:
        _served(sys.exception())
    return result


def _served(error: Any) -> None:
    """Report an exception that a server answers for. An `HTTPException` counts only as a server's error.

    One that was raised in an `except` block stands for the exception behind it.
    """
    if not any(base.__name__ == "HTTPException" for base in type(error).__mro__):
        report(error)
    elif (getattr(error, "status_code", None) or getattr(error, "code", None) or 0) >= 500:
        report(error.__context__ or error)


def _finds_handler(wrapped: Original, _instance: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Report the exception for which a handler is sought. That may run in a thread, or after the `except`."""
    _served(sys.exception())
    return wrapped(*args, **kwargs)


def _starlette_handlers(module: Any, patch: Patcher) -> None:
    require(module, "_lookup_exception_handler")
    patch.wrap(module, "_lookup_exception_handler", _finds_handler, outside_runs=False)


def _starlette(module: Any, patch: Patcher) -> None:
    patch.wrap(module.Response, "init_headers", _responds, outside_runs=False, unless=_all_is_well)


def _django(module: Any, patch: Patcher) -> None:
    patch.wrap(module.HttpResponseBase, "__init__", _responds, outside_runs=False, unless=_all_is_well)


def _flask(module: Any, patch: Patcher) -> None:
    require(module, "Flask._find_error_handler")
    patch.wrap(module.Flask, "_find_error_handler", _finds_handler, outside_runs=False)


_INSTALLERS = {
    "logging": _logging,
    "traceback": _traceback,
    "loguru._handler": _loguru,
    "structlog.processors": _structlog,
    "opentelemetry.sdk.trace": _recording_span,
    "opentelemetry.trace.span": _other_span,
    "starlette.responses": _starlette,
    "starlette._exception_handler": _starlette_handlers,
    "django.http.response": _django,
    "flask.app": _flask,
}
