"""Makes a run of each request where a framework is called, and learns its route from the framework's router.

A server that `servers` knows has started the run by then. These seams serve any other, and test clients.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, fault, require
from otel_replay._runs.lasting import Lasting
from otel_replay._runs.request_run import RequestRecording, request
from otel_replay._web.asgi import serve_asgi
from otel_replay._web.exchange import Exchange, Protocol
from otel_replay._web.wsgi import serve_wsgi
from otel_replay.tape import RunKind

# Each module's class of applications. The middlewares stand for every framework that is not named.
APPS = {
    "starlette.applications": ("Starlette", Protocol.ASGI),
    "fastapi.applications": ("FastAPI", Protocol.ASGI),
    "flask.app": ("Flask", Protocol.WSGI),
    "quart.app": ("Quart", Protocol.ASGI),
    "litestar.app": ("Litestar", Protocol.ASGI),
    "django.core.handlers.asgi": ("ASGIHandler", Protocol.ASGI),
    "django.core.handlers.wsgi": ("WSGIHandler", Protocol.WSGI),
    "opentelemetry.instrumentation.asgi": ("OpenTelemetryMiddleware", Protocol.ASGI),
    "opentelemetry.instrumentation.wsgi": ("OpenTelemetryMiddleware", Protocol.WSGI),
}
# The method that matches a request, and how to get the route from its result. ASGI's scope has the others'.
_ROUTERS: dict[str, tuple[str, str, Callable[[Any], Any]]] = {
    "werkzeug.routing.map": ("MapAdapter", "match", lambda found: found[0].rule),
    "django.core.handlers.base": ("BaseHandler", "resolve_request", lambda found: found.route),
    "falcon.app": ("App", "_get_responder", lambda found: found[3]),
}


def install(patch: Patcher) -> None:
    """Patch each framework once it is imported."""
    for module in APPS:
        patch.later(module, _patch_application)
    for module in _ROUTERS:
        patch.later(module, _patch_router)


def open_exchange(given: Any, from_server: bool = False) -> Exchange | None:
    """Start the run of a request, unless it is part of a larger run or is no HTTP request.

    A request that comes `from_server` is no part of another request, whatever context it has inherited.
    """
    scope = current()
    if scope is None or given.get("type", "http") != "http":
        return None
    session = scope.session
    if session.kind is not RunKind.PROCESS:
        is_stale = isinstance(session, Lasting) and (session.lingering or type(session) is RequestRecording)
        if not (from_server and is_stale):
            return None
    return Exchange(given)


def _patch_application(module: ModuleType, patch: Patcher) -> None:
    name, protocol = APPS[module.__name__]
    require(module, f"{name}.__call__")
    cls = getattr(module, name)
    call = cls.__call__

    async def asgi(self: Any, scope: Any, receive: Any, send: Any) -> Any:
        exchange = None
        try:
            exchange = open_exchange(scope)
        except Exception as error:
            fault(error, "a web request")
        if exchange is None:
            return await call(self, scope, receive, send)
        return await serve_asgi(exchange, functools.partial(call, self), receive, send)

    def wsgi(self: Any, environ: Any, start_response: Any) -> Any:
        exchange = None
        try:
            if exchange := open_exchange(environ):
                exchange.is_test = sys._getframe(1).f_code.co_name == "run_wsgi_app"
        except Exception as error:
            fault(error, "a web request")
        if exchange is None:
            return call(self, environ, start_response)
        return serve_wsgi(exchange, functools.partial(call, self), start_response)

    patch.set(cls, "__call__", functools.wraps(call)(asgi if protocol is Protocol.ASGI else wsgi))


def _patch_router(module: ModuleType, patch: Patcher) -> None:
    """Have a router tell the run its route. One that has changed leaves the run to be named by its path."""
    owner, name, route_of = _ROUTERS[module.__name__]
    cls = getattr(module, owner, None)
    if (real_match := getattr(cls, name, None)) is None:
        return

    @functools.wraps(real_match)
    def match(*args: Any, **kwargs: Any) -> Any:
        found = real_match(*args, **kwargs)
        if (run := request.get()) and run.route is None:
            try:  # noqa: SIM105 - this runs for every request
                run.route = route_of(found)
            except (AttributeError, LookupError, TypeError):
                pass
        return found

    patch.set(cls, name, match)
