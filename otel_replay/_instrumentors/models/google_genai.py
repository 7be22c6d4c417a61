"""google-genai sends through httpx or aiohttp. This adds its function calls, dummy keys and a shortcut."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, require_parameters
from otel_replay._instrumentors.common.credentials import keep_off_tape, supply_key
from otel_replay._instrumentors.common.tool_steps import describe, is_step
from otel_replay._instrumentors.models import genai_shortcut


def install(module: Any, patch: Patcher) -> None:
    client, utilities = module._api_client.BaseApiClient, module._extra_utils
    for invoke in utilities.invoke_function_from_dict_args, utilities.invoke_function_from_dict_args_async:
        require_parameters(invoke, "args", "function_to_invoke")
    patch.for_replay(lambda helper: genai_shortcut.install(module, helper))
    supply_key(patch, client)
    keep_off_tape(patch, client, "_access_token")
    keep_off_tape(patch, client, "_async_access_token")
    patch.wrap(utilities, "invoke_function_from_dict_args", _invoke)
    patch.wrap(utilities, "invoke_function_from_dict_args_async", _ainvoke)


def _invoke(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    arguments, function = args
    if not is_step(function):
        return wrapped(*args, **kwargs)
    return describe(function.__name__, arguments, function, tool=function).run(wrapped, *args, **kwargs)


async def _ainvoke(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    arguments, function = args
    if not is_step(function):
        return await wrapped(*args, **kwargs)
    return await describe(function.__name__, arguments, function, tool=function).arun(
        wrapped, *args, **kwargs
    )
