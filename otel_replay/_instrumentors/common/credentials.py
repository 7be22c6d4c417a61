"""Replay needs no credentials, but most clients refuse to start or to send without them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from otel_replay._boundary import Patcher, current, replaying, untracked

DUMMY_KEY = "__REDACTED_API_KEY__"  # a placeholder, so that a live step never takes it to an ordinary server


def offline() -> bool:
    """Whether this is a replay in which no step can run live, so that real credentials are of no use."""
    scope = current()
    return scope is not None and replaying() and scope.session.offline


def supply_key(patch: Patcher, *clients: type, parameter: str = "api_key") -> None:
    """On replay, a constructor that fails without a key gets a dummy."""

    def construct(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        try:
            return wrapped(*args, **kwargs)
        except Exception:
            if replaying() and not kwargs.get(parameter):
                with suppress(Exception):  # then the key was not the trouble
                    return wrapped(*args, **kwargs | {parameter: DUMMY_KEY})
            raise

    for client in clients:
        patch.wrap(client, "__init__", construct)


def excuse_key(patch: Patcher, *clients: type) -> None:
    """On replay, skip the check for a key that a Stainless client makes as it sends."""

    def validate(wrapped: Any, client: Any, args: Any, kwargs: Any) -> None:
        if not replaying():
            wrapped(*args, **kwargs)

    def install(helper: Patcher) -> None:
        for client in clients:
            helper.wrap(client, "_validate_headers", validate)

    patch.for_replay(install)


def off_the_tape(patch: Patcher, owner: Any, name: str, dummy: Callable[[], Any] = lambda: DUMMY_KEY) -> None:
    """For one-time work, such as a look-up of credentials. A replay that can do without gets `dummy()`."""

    def look_up(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not offline():
            with _attempt():
                return wrapped(*args, **kwargs)
        return dummy()

    async def alook_up(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not offline():
            with _attempt():
                return await wrapped(*args, **kwargs)
        return dummy()

    patch.wrap(owner, name, alook_up if inspect.iscoroutinefunction(getattr(owner, name)) else look_up)


@contextmanager
def _attempt() -> Iterator[None]:
    with suppress(*[Exception] if replaying() else []), untracked():
        yield
