"""litellm mostly sends through httpx. This adds its native ids, its calls made in Rust and a dummy key."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import wrapt

from otel_replay._boundary import (
    RAW,
    Call,
    Form,
    OpenStep,
    Patcher,
    Role,
    afail_open,
    aperform,
    begin,
    classify,
    current,
    fail_open,
    failsafe,
    perform,
    read,
    require,
    tool_call,
)
from otel_replay._boundary.requirements import Moved
from otel_replay._data.http import Head
from otel_replay._instrumentors.common.credentials import DUMMY_KEY, keep_off_tape, offline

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
# wrapt 2 has a proxy that defines no `__iter__` of its own. In wrapt 1 there is only the other.
_Proxy: Any = getattr(wrapt, "BaseObjectProxy", wrapt.ObjectProxy)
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
        if not hasattr(module, "get_beta_headers_config"):  # 1.81 has only the table that it comes with
            require(module, "_load_beta_headers_config")
            return
        bundled = module.GetAnthropicBetaHeadersConfig.load_local_beta_headers_config
        keep_off_tape(patch, module, "get_beta_headers_config", bundled)
    else:
        require(module.PublicDispatch, "route")
        for dispatch in module.PublicDispatch.run, module.PublicDispatch.arun:
            if "native" not in inspect.signature(dispatch).parameters:
                raise Moved(f"{dispatch.__qualname__} no longer takes native")
        patch.wrap(module.PublicDispatch, "run", partial(_dispatch, fail_open, _call_native))
        patch.wrap(module.PublicDispatch, "arun", partial(_dispatch, afail_open, _acall_native))


def _uuid4(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    actual = wrapped(*args, **kwargs)
    seen = read("fastuuid", actual.hex, lambda random, _: f"{random.getrandbits(128):032x}")
    return actual if seen == actual.hex else type(actual)(hex=seen, version=4)


def _get_llm_provider(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Give an offline replay a dummy where litellm finds no key for the provider."""
    model, provider, key, base = wrapped(*args, **kwargs)
    return model, provider, DUMMY_KEY if offline() and not (key or kwargs.get("api_key")) else key, base


def _dispatch(guard: Any, wrapper: Any, wrapped: Any, dispatcher: Any, args: Any, kwargs: Any) -> Any:
    """Wrap the choice of Python or Rust, so that a call made in Rust goes to `wrapper`, under `guard`."""
    if current() is None:
        return wrapped(*args, **kwargs)

    def native(*arguments: Any) -> Any:
        return guard(wrapper, kwargs["native"], dispatcher, arguments, {})

    return wrapped(*args, **kwargs | {"native": native})


def _describe(dispatcher: Any, request: Any) -> Call:
    asked = {name: value for name, value in request.resolved.items() if not name.startswith(_NOT_ASKED)}
    route, model = dispatcher.route.value, str(asked.get("model"))
    operation = "chat" if route == "messages" else route
    call = Call("model", f"{operation} {model}", f"litellm {route}", tool_call("", asked).body)
    call.http = bool(asked.get("stream"))
    call.attributes = {"gen_ai.operation.name": operation, "gen_ai.request.model": model}
    return call


def _call_native(native: Any, dispatcher: Any, args: Any, kwargs: Any) -> Any:
    call, fetch = _describe(dispatcher, args[1]), partial(native, *args)
    if not call.http:
        return perform(call, fetch)
    step = begin(call)
    return _Stream(step.pull(fetch, _STREAM), step)


async def _acall_native(native: Any, dispatcher: Any, args: Any, kwargs: Any) -> Any:
    call, fetch = _describe(dispatcher, args[1]), partial(native, *args)
    if not call.http:
        return await aperform(call, fetch)
    step = begin(call)
    return _Stream(await step.apull(fetch, _STREAM), step)


class _Stream(_Proxy):  # type: ignore[misc]
    """A stream from Rust, whose events are pulled through its step as bytes."""

    def __init__(self, source: Any, step: OpenStep) -> None:
        super().__init__(source)
        self._self_step = step

    def __iter__(self) -> Any:
        return self

    __aiter__ = __iter__

    def __next__(self) -> Any:
        fetch = partial(next, self.__wrapped__)
        if not self._self_step.live:
            return self._self_step.pull(fetch, RAW)
        return fail_open(_pull, fetch, self._self_step, (), {})

    async def __anext__(self) -> Any:
        fetch = partial(anext, self.__wrapped__)
        if not self._self_step.live:
            return await self._self_step.apull(fetch, RAW)
        return await afail_open(_apull, fetch, self._self_step, (), {})

    def close(self) -> None:
        with failsafe("the end of a stream"):
            self._self_step.close()
        if self._self_step.live:
            self.__wrapped__.close()

    async def aclose(self) -> None:
        with failsafe("the end of a stream"):
            self._self_step.close()
        if self._self_step.live:
            await self.__wrapped__.aclose()


def _pull(fetch: Any, step: OpenStep, args: Any, kwargs: Any) -> Any:
    return step.pull(fetch, RAW)


def _apull(fetch: Any, step: OpenStep, args: Any, kwargs: Any) -> Any:
    return step.apull(fetch, RAW)
