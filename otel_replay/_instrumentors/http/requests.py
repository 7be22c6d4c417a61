"""requests sends through urllib3. What is left is the time that it measures."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.http.exchange import elapsed


def install(module: Any, patch: Patcher) -> None:
    timed = property(
        lambda response: elapsed(vars(response)["elapsed"]),
        lambda response, value: vars(response).update(elapsed=value),
    )
    patch.set(module.Response, "elapsed", timed)
