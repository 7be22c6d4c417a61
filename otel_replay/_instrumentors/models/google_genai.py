"""google-genai sends through httpx or aiohttp. This adds its function calls, dummy keys and a shortcut."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.credentials import off_the_tape, supply_key
from otel_replay._instrumentors.common.tool_steps import describe, is_step
from otel_replay._instrumentors.models import genai_shortcut


def install(module: Any, patch: Patcher) -> None:
    client = module._api_client.BaseApiClient
    patch.for_replay(lambda helper: genai_shortcut.install(module, helper))
    supply_key(patch, client)
    off_the_tape(patch, client, "_access_token")
    off_the_tape(patch, client, "_async_access_token")
    patch.wrap(module._extra_utils, "invoke_function_from_dict_args", _invoker("run"))
    patch.wrap(module._extra_utils, "invoke_function_from_dict_args_async", _invoker("arun"))


def _invoker(method: str) -> Any:
    def invoke(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        arguments, function = args
        if not is_step(function):
            return wrapped(*args)
        return getattr(describe(function.__name__, arguments, function, tool=function), method)(
            wrapped, *args
        )

    return invoke
