"""Makes a run of each request where a server calls its application, whatever that is built with.

`instrument()` is mostly called while the server is importing the application, so each seam is one that the
server comes to after that. A release that lacks its seam is left to those of `capture`.
"""

from __future__ import annotations

import functools
import inspect
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, enter, failsafe, fault, untracked
from otel_replay._boundary.scope import UNPLACED
from otel_replay._deliver import routes
from otel_replay._runs import lasting
from otel_replay._runs.request_run import request
from otel_replay._web.asgi import serve_asgi
from otel_replay._web.capture import open_exchange
from otel_replay._web.exchange import Protocol
from otel_replay._web.wsgi import serve_wsgi

_WHAT = "a web request"
_ASGI, _WSGI = Protocol.ASGI, Protocol.WSGI

# The module, the method that is given the application, and the name of that parameter.
_GIVEN = (
    ("wsgiref.handlers", "BaseHandler.run", "application", _WSGI),  # also under Django's `runserver`
    ("werkzeug.serving", "BaseWSGIServer.__init__", "app", _WSGI),
    ("waitress.server", "BaseWSGIServer.__init__", "application", _WSGI),
    ("gevent.pywsgi", "WSGIServer.__init__", "application", _WSGI),
    ("hypercorn.app_wrappers", "ASGIWrapper.__init__", "app", _ASGI),
    ("hypercorn.app_wrappers", "WSGIWrapper.__init__", "app", _WSGI),
    ("granian.asgi.impl", "AsyncIOASGIApp.__init__", "app", _ASGI),
    ("granian.wsgi.impl", "ThreadingWSGIApp.__init__", "app", _WSGI),
    ("granian.wsgi.impl", "GeventWSGIApp.__init__", "app", _WSGI),
)
# The module, the method that starts to serve, and the attribute that holds the application by then.
_HELD = (
    ("gunicorn.workers.sync", "SyncWorker.run", "wsgi", _WSGI),
    ("gunicorn.workers.gthread", "ThreadWorker.run", "wsgi", _WSGI),
    ("gunicorn.workers.ggevent", "GeventWorker.run", "wsgi", _WSGI),
    ("gunicorn.workers.gasgi", "ASGIWorker.run", "asgi", _ASGI),
)
MODULES = ("uvicorn.server", *dict.fromkeys(row[0] for row in (*_GIVEN, *_HELD)))
# A server's own middleware, which a replay does without. It holds the application as `app`.
_SERVERS_OWN = ("uvicorn.middleware.", "a2wsgi.", "werkzeug.debug")


class _Served:
    """Stands for an application before its server."""

    def __init__(self, app: Any, patch: Patcher) -> None:
        self.__wrapped__, self._patch = app, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


class _AsgiServed(_Served):
    async def __call__(self, scope: Any, receive: Any, send: Any) -> Any:
        exchange = None
        try:
            if request.get() and current() is None:  # the context comes from a `send` on this connection
                enter(UNPLACED)
            if self._patch.on and (exchange := open_exchange(scope, True)):
                exchange.outside = None  # which costs least, and is undone above
        except Exception as error:
            fault(error, _WHAT)
        if exchange is None:
            return await self.__wrapped__(scope, receive, send)
        return await serve_asgi(exchange, self.__wrapped__, receive, send)


class _WsgiServed(_Served):
    def __call__(self, environ: Any, start_response: Any) -> Any:
        exchange = None
        try:
            exchange = open_exchange(environ, True) if self._patch.on else None
        except Exception as error:
            fault(error, _WHAT)
        if exchange is None:
            return self.__wrapped__(environ, start_response)
        return serve_wsgi(exchange, self.__wrapped__, start_response)


def _served(app: Any, protocol: Protocol, patch: Patcher) -> Any:
    """Return what a server is to call in place of `app`."""
    if type(app).__module__.startswith(_SERVERS_OWN):
        app.app = _served(app.app, protocol, patch)
    elif isinstance(app, _Served):
        app._patch = patch
    elif callable(app):
        return _AsgiServed(app, patch) if protocol is _ASGI else _WsgiServed(app, patch)
    return app


def _find(module: ModuleType, path: str) -> Any:
    owner, _, method = path.partition(".")
    return getattr(getattr(module, owner, None), method, None)


def _patch_given(path: str, parameter: str, protocol: Protocol, module: ModuleType, patch: Patcher) -> None:
    method = _find(module, path)
    names = list(inspect.signature(method).parameters)[1:] if method else []
    if parameter not in names:
        return
    at = names.index(parameter)

    def given(wrapped: Any, _server: Any, args: Any, kwargs: Any) -> Any:
        if len(args) > at:
            args = (*args[:at], _served(args[at], protocol, patch), *args[at + 1 :])
        elif parameter in kwargs:
            kwargs = kwargs | {parameter: _served(kwargs[parameter], protocol, patch)}
        return wrapped(*args, **kwargs)

    patch.wrap(module, path, given)


def _patch_held(path: str, attribute: str, protocol: Protocol, module: ModuleType, patch: Patcher) -> None:
    def run(wrapped: Any, worker: Any, args: Any, kwargs: Any) -> Any:
        if hasattr(worker, attribute):
            setattr(worker, attribute, _served(getattr(worker, attribute), protocol, patch))
        return wrapped(*args, **kwargs)

    if _find(module, path):
        patch.wrap(module, path, run)


def _patch_uvicorn(module: ModuleType, patch: Patcher) -> None:
    async def startup(wrapped: Any, server: Any, args: Any, kwargs: Any) -> Any:
        config = server.config
        if protocol := {"asgi3": _ASGI, "wsgi": _WSGI}.get(config.interface):
            config.loaded_app = _served(config.loaded_app, protocol, patch)
        return await wrapped(*args, **kwargs)

    async def shutdown(wrapped: Any, server: Any, args: Any, kwargs: Any) -> Any:
        try:
            return await wrapped(*args, **kwargs)
        finally:
            # uvicorn now raises the signal that stopped it again, which ends the process past every hook.
            if getattr(server, "_captured_signals", None):
                with untracked(), failsafe("the last spans"):
                    lasting.stop_all()
                    routes.flush()

    for path, wrapper in (("Server.startup", startup), ("Server.shutdown", shutdown)):
        if _find(module, path):
            patch.wrap(module, path, wrapper)


def install(patch: Patcher) -> None:
    """Patch each server once it is imported."""
    patch.later("uvicorn.server", _patch_uvicorn)
    for patch_one, table in ((_patch_given, _GIVEN), (_patch_held, _HELD)):
        for module, path, name, protocol in table:
            patch.later(module, functools.partial(patch_one, path, name, protocol))
