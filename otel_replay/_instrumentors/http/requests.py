"""requests sends through urllib3. What is left is the time that it measures, and reads of headers."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, failsafe, require
from otel_replay._instrumentors.http import redacted_reads
from otel_replay._instrumentors.http.exchange import elapsed


def install(module: Any, patch: Patcher) -> None:
    require(module.Response, "elapsed")
    patch.set(module.Response, "elapsed", property(_get_elapsed, _set_elapsed, _delete_elapsed))
    redacted_reads.watch(patch, module.structures.CaseInsensitiveDict, "__getitem__", "lower_items")


def _get_elapsed(response: Any) -> Any:
    if "elapsed" not in vars(response):
        raise AttributeError(f"{type(response).__name__!r} object has no attribute 'elapsed'")
    value = vars(response)["elapsed"]
    with failsafe("a response's duration"):
        value = elapsed(value)
    return value


def _set_elapsed(response: Any, value: Any) -> None:
    vars(response)["elapsed"] = value


def _delete_elapsed(response: Any) -> None:
    if "elapsed" not in vars(response):
        raise AttributeError("elapsed")
    del vars(response)["elapsed"]
