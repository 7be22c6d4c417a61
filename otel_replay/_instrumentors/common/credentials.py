"""Gives a replay dummy credentials. It needs none, but most clients refuse to start or send without them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from otel_replay._boundary import Patcher, current, replaying, require, untracked
from otel_replay._redaction import placeholder

DUMMY_KEY = placeholder("API_KEY")  # a placeholder, so that a live step never takes it to an ordinary server


def offline() -> bool:
    """Whether this is a replay in which no step can run live, so that real credentials are of no use."""
    scope = current()
    return scope is not None and replaying() and scope.session.offline


def supply_key(patch: Patcher, *clients: type, parameter: str = "api_key") -> None:
    """On replay, call a constructor that fails without a key again, with a dummy as `parameter`."""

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


def skip_key_check(patch: Patcher, *clients: type) -> None:
    """On replay, skip the check for a key that a Stainless client makes as it sends."""

    def validate(wrapped: Any, client: Any, args: Any, kwargs: Any) -> None:
        if not replaying():
            wrapped(*args, **kwargs)

    def install(helper: Patcher) -> None:
        for client in clients:
            helper.wrap(client, "_validate_headers", validate)

    for client in clients:
        require(client, "_validate_headers")
    patch.for_replay(install)


def keep_off_tape(
    patch: Patcher, owner: Any, name: str, dummy: Callable[[], Any] = lambda: DUMMY_KEY
) -> None:
    """Run `owner.name` untracked, since it is work that a process does once, such as finding credentials.

    A replay gets `dummy()` instead, unless it may run steps live and the real work succeeds.
    """

    def look_up(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if offline():
            return dummy()
        try:
            with untracked():
                return wrapped(*args, **kwargs)
        except Exception:
            if not replaying():
                raise
        return dummy()

    async def alook_up(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if offline():
            return dummy()
        try:
            with untracked():
                return await wrapped(*args, **kwargs)
        except Exception:
            if not replaying():
                raise
        return dummy()

    patch.wrap(owner, name, alook_up if inspect.iscoroutinefunction(getattr(owner, name)) else look_up)
