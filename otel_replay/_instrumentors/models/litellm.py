"""litellm mostly sends through httpx. This adds its native ids, its calls made in Rust and a dummy key."""

from __future__ import annotations

from typing import Any

import wrapt

from otel_replay._boundary import (
    RAW,
    Call,
    Form,
    OpenStep,
    Patcher,
    Role,
    aperform,
    begin,
    classify,
    current,
    perform,
    read,
    tool_call,
)
from otel_replay._data.http import Head
from otel_replay._instrumentors.common.credentials import DUMMY_KEY, off_the_tape, offline

# Arguments that say where to send and as whom, and litellm's own bookkeeping: no part of the key.
_NOT_ASKED = (
    "api_",
    "aws_",
    "azure_",
    "vertex_",
    "litellm_",
    "extra_headers",
    "headers",
    "timeout",
    "client",
    "kwargs",
)
# These read the clock more or less often, as the process is warm or cold and its background logging keeps up.
_BOOKKEEPING = (
    "litellm.caching.in_memory_cache",
    *(
        f"litellm.litellm_core_utils.{name}"
        for name in ("logging_worker", "litellm_logging", "model_cost_table")
    ),
)
_STREAM: Form[Any] = Form(
    lambda _: Head(200, [("content-type", "text/event-stream")], "OK").dumps(), lambda _: iter(())
)


def install(module: Any, patch: Patcher) -> None:
    if module.__name__ == "fastuuid":
        patch.wrap(module, "uuid4", _uuid4)
    elif module.__name__ == "litellm.main":
        classify(Role.QUIET, *_BOOKKEEPING)
        patch.wrap(module, "get_llm_provider", _get_llm_provider)
    elif module.__name__ == "litellm.anthropic_beta_headers_manager":  # it downloads a table on first use
        bundled = module.GetAnthropicBetaHeadersConfig.load_local_beta_headers_config
        off_the_tape(patch, module, "get_beta_headers_config", bundled)
    else:
        patch.wrap(module.PublicDispatch, "run", _dispatcher(_native))
        patch.wrap(module.PublicDispatch, "arun", _dispatcher(_anative))


def _uuid4(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    actual = wrapped()
    seen = read("fastuuid", actual.hex, lambda random, _: f"{random.getrandbits(128):032x}")
    return actual if seen == actual.hex else type(actual)(hex=seen, version=4)


def _get_llm_provider(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    model, provider, key, base = wrapped(*args, **kwargs)
    return model, provider, DUMMY_KEY if offline() and not (key or kwargs.get("api_key")) else key, base


def _dispatcher(perform_native: Any) -> Any:
    def dispatch(wrapped: Any, dispatcher: Any, args: Any, kwargs: Any) -> Any:
        def native(hook: Any, request: Any, *rest: Any) -> Any:
            asked = {
                name: value for name, value in request.resolved.items() if not name.startswith(_NOT_ASKED)
            }
            route, model = dispatcher.route.value, str(asked.get("model"))
            operation = "chat" if route == "messages" else route
            call = Call("model", f"{operation} {model}", f"litellm {route}", tool_call("", asked).body)
            call.http = bool(asked.get("stream"))
            call.attributes = {"gen_ai.operation.name": operation, "gen_ai.request.model": model}
            return perform_native(call, lambda: kwargs["native"](hook, request, *rest))

        return wrapped(*args, **kwargs if current() is None else kwargs | {"native": native})

    return dispatch


def _native(call: Call, fetch: Any) -> Any:
    if not call.http:
        return perform(call, fetch)
    step = begin(call)
    return _Stream(step.pull(fetch, _STREAM), step)


async def _anative(call: Call, fetch: Any) -> Any:
    if not call.http:
        return await aperform(call, fetch)
    step = begin(call)
    return _Stream(await step.apull(fetch, _STREAM), step)


class _Stream(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    """The provider's events, as bytes."""

    def __init__(self, source: Any, step: OpenStep) -> None:
        super().__init__(source)
        self._self_step = step

    def __iter__(self) -> Any:
        return self

    __aiter__ = __iter__

    def __next__(self) -> bytes:
        return self._self_step.pull(lambda: next(self.__wrapped__), RAW)

    async def __anext__(self) -> bytes:
        return await self._self_step.apull(lambda: anext(self.__wrapped__), RAW)

    def close(self) -> None:
        self._self_step.close()
        if self._self_step.live:
            self.__wrapped__.close()

    async def aclose(self) -> None:
        self._self_step.close()
        if self._self_step.live:
            await self.__wrapped__.aclose()
