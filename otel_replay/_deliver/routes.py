"""Which way spans leave: through the user's provider, by an OTLP exporter of our own, or not at all."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from otel_replay._deliver.worker import warn_once
from otel_replay._exit import hooks
from otel_replay._settings import Settings

if TYPE_CHECKING:
    from otel_replay._deliver.exporters import Route

before_shutdown: list[Callable[[], None]] = []  # of a user's provider

_lock = threading.RLock()
_routes: dict[object, Route | None] = {}
_unused: list[object] = []


def provider(settings: Settings) -> Any:
    """The user's provider, if they have set one. Imports nothing that they didn't."""
    if settings.tracer_provider is not None:
        return settings.tracer_provider
    return getattr(sys.modules.get("opentelemetry.trace"), "_TRACER_PROVIDER", None)


def find(settings: Settings) -> Route | None:
    """Looked up for each span, since a provider or its exporter may be set at any time."""
    users = provider(settings)
    if users is not None and (route := _route(id(users), users)) and route.exports:
        return route
    variables = os.environ._data  # type: ignore[attr-defined]  # much quicker than asking os.environ
    for name in _OTLP:
        if name in variables:
            return _route((protocol, _otlp("ENDPOINT")), None) if (protocol := otlp_protocol()) else None
    return None


_OTLP = [
    os.environ.encodekey(name)
    for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
]


def otlp_protocol() -> str:
    """What the environment asks of an exporter: "grpc", "http", or "" for none."""
    exporters, endpoint = _variable("OTEL_TRACES_EXPORTER").lower(), _otlp("ENDPOINT")
    if _variable("OTEL_SDK_DISABLED").lower() == "true" or not (
        "otlp" in exporters if exporters else endpoint
    ):
        return ""
    # The standard's default is HTTP and this SDK's is gRPC, so users rely on either. The port tells.
    grpc = "grpc" in exporters or endpoint.rstrip("/").endswith(":4317")
    protocol = _otlp("PROTOCOL").lower() or ("grpc" if grpc else "http/protobuf")
    if protocol not in ("grpc", "http/protobuf", "http/json"):
        warn_once("OTEL_EXPORTER_OTLP_PROTOCOL is %r, not grpc or http/protobuf. Using the store.", protocol)
        return ""
    return protocol.partition("/")[0]


def service(settings: Settings) -> str:
    resource = getattr(provider(settings), "resource", None)
    if resource is not None:
        return str(resource.attributes.get("service.name", ""))
    pairs = (pair.partition("=") for pair in _variable("OTEL_RESOURCE_ATTRIBUTES").split(","))
    named = next((unquote(value.strip()) for key, _, value in pairs if key.strip() == "service.name"), "")
    return _variable("OTEL_SERVICE_NAME") or named


def flush(certain: bool) -> None:
    """Before the process dies. Unless that is `certain`, the program is not kept waiting for long."""
    for route in filter(None, list(_routes.values())):
        if route.exports or not route.idle:
            route.flush(last=True) if certain else route.flush(patience=1)


def _route(key: Any, users: Any) -> Route | None:
    if key not in _routes:
        with _lock:
            if key not in _routes:
                _routes[key] = _make(key, users)
    return _routes[key]


def _make(key: Any, users: Any) -> Route | None:
    from otel_replay._deliver import exporters

    _unused.append(users)  # so that its id stays its own
    try:
        route = exporters.Private(key[0]) if users is None else exporters.Users(users, before_shutdown)
    except Exception as error:
        warn_once("Could not set up the export of spans (%r). Using the store.", error)
        return None
    hooks.watch()
    hooks.watch_sigterm()
    return route


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp(name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _in_forked_child() -> None:
    """What waits is the parent's to send, and closing its connections here would cut them there too."""
    global _lock
    _lock = threading.RLock()
    for route in filter(None, _routes.values()):
        route.disown()
        _unused.append(route)
    _routes.clear()


hooks.after_fork(_in_forked_child)
