"""Finds the way that spans leave: through the user's provider, by an exporter of our own, or not at all."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from otel_replay._boundary import Patcher, failsafe
from otel_replay._boundary.requirements import Moved
from otel_replay._deliver import environment
from otel_replay._deliver.environment import OtlpTarget
from otel_replay._deliver.log import warn_of, warn_once
from otel_replay._settings import Settings

if TYPE_CHECKING:
    from otel_replay._deliver.route import Route
    from otel_replay._deliver.user_provider import UserProviderRoute

# Each is called when a user's provider is about to shut down, while it can still export.
before_provider_shutdown: list[Callable[[], None]] = []


class _Routes:
    """The routes that this process has set up."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.patch = Patcher("export")
        self.own: dict[OtlpTarget, Route | None] = {}
        # By the provider's id. Its hooked processor keeps a route alive, so the two are freed together.
        self.by_provider: weakref.WeakValueDictionary[int, UserProviderRoute] = weakref.WeakValueDictionary()
        self.latest: UserProviderRoute | None = None
        self.unusable_provider: object = None

    def all(self) -> list[Route]:
        found = [*self.own.values(), *(reference() for reference in self.by_provider.valuerefs())]
        return [route for route in found if route is not None]


_routes = _Routes()
_inherited: list[Route] = []  # from before a fork: freeing one would cut the parent's connection too


def provider(settings: Settings) -> Any:
    """Return the user's tracer provider, or None if they have set none. It imports nothing."""
    if settings.tracer_provider is not None:
        return settings.tracer_provider
    api = sys.modules.get("opentelemetry.trace")
    if api is None:
        return None
    try:
        return api._TRACER_PROVIDER  # the public function would load one that the environment names
    except AttributeError:
        if not hasattr(api, "get_tracer_provider"):  # it is still being imported
            return None
        found = api.get_tracer_provider()
        return None if isinstance(found, api.ProxyTracerProvider) else found


def find(settings: Settings, otlp_target: Callable[[], OtlpTarget | None]) -> Route | None:
    """Return the route that spans take now, or None if they go to the store alone.

    `otlp_target` is asked only if the user's provider exports nothing.
    """
    routes, users = _routes, provider(settings)
    if users is not None:
        if users is routes.unusable_provider:
            return None
        try:
            route = routes.latest
            if route is None or route.provider is not users:
                route = routes.latest = _through_provider(routes, users)
            if route.has_destination():
                return route
        except Exception as error:
            _warn_unusable(error)
            routes.unusable_provider = users
            return None
    if (target := otlp_target()) is None:
        return None
    return routes.own[target] if target in routes.own else _through_own_exporter(routes, target)


def resource(settings: Settings) -> Mapping[str, object]:
    """Return the attributes of the resource that this process's spans belong to."""
    found = getattr(provider(settings), "resource", None)
    return environment.resource() if found is None else found.attributes


def service_name(settings: Settings) -> str:
    """Return the name of the service that this process's spans belong to, or ""."""
    return str(resource(settings).get("service.name", ""))


def flush() -> None:
    """Export all that waits, for the process is about to end. What does not leave goes to the store."""
    for route in _routes.all():
        with failsafe("the export of spans"):
            route.flush(last=True)
    # Left open, an exporter's connections would be closed while Python takes its modules apart.
    while _routes.own:
        if own := _routes.own.popitem()[1]:
            with failsafe("the export of spans"):
                own.close()


def close() -> None:
    """Export all that waits, end the threads and take off the hooks. A later span sets up a new route."""
    global _routes
    routes, _routes = _routes, _Routes()
    for route in routes.all():
        with failsafe("the export of spans"):
            route.close()
        route.unhook()
    routes.patch.undo()


def leave_to_parent() -> None:
    """In a forked child, give up the routes without touching them: what waits is the parent's to send."""
    global _routes
    routes, _routes = _routes, _Routes()
    _routes.patch = routes.patch
    for route in routes.all():
        _inherited.append(route)
        route.unhook()


def _through_provider(routes: _Routes, users: object) -> UserProviderRoute:
    from otel_replay._deliver.user_provider import UserProviderRoute

    with routes.lock:
        route = routes.by_provider.get(id(users))
        if route is None:
            route = routes.by_provider[id(users)] = UserProviderRoute(users, routes.patch, _before_shutdown)
        return route


def _through_own_exporter(routes: _Routes, target: OtlpTarget) -> Route | None:
    with routes.lock:
        if target not in routes.own:
            try:
                from otel_replay._deliver.own_exporter import OwnExporterRoute

                routes.own[target] = OwnExporterRoute(target.transport, routes.patch)
            except Exception as error:
                _warn_unusable(error)
                routes.own[target] = None
        return routes.own[target]


def _before_shutdown() -> None:
    for action in list(before_provider_shutdown):
        action()


def _warn_unusable(error: Exception) -> None:
    if isinstance(error, Moved):
        warn_once(
            "This release of the OpenTelemetry SDK is not supported (%s), so no tape is exported. Runs go to "
            "the local store. Upgrade otel-replay, or go back to an earlier SDK.",
            error,
        )
    else:
        warn_of(error, "Could not set up the export of spans (%r). Using the store.", error)
