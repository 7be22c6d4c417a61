"""huggingface_hub sends through httpx. This adds what it looks up once a process, and a dummy token."""

from __future__ import annotations

import sys
from typing import Any

from otel_replay._boundary import Call, Patcher, current, perform, replaying
from otel_replay._boundary.requirements import Moved
from otel_replay._instrumentors.common.credentials import DUMMY_KEY
from otel_replay._redaction import placeholder

# Each is a step even when it is answered from the cache, so that a cold process can replay a warm one.
_CACHED = ("_fetch_inference_provider_mapping", "_fetch_recommended_models", "_check_supported_task")
# How the placeholders for Hugging Face's own token begin.
_OWN_TOKEN = tuple(placeholder(name).removesuffix("__") for name in ("HF", "HUGGING"))


def install(module: Any, patch: Patcher) -> None:
    patch.wrap(module.TaskProviderHelper, "_prepare_api_key", _prepare_api_key)
    providers = [each for name, each in list(sys.modules.items()) if name.startswith(module.__name__)]
    for name in _CACHED:
        holders = [provider for provider in providers if name in vars(provider)]
        if not holders:
            raise Moved(f"{module.__name__} has no {name}")
        for provider in holders:
            cached = getattr(provider, name)
            patch.wrap(provider, name, _look_up)
            vars(getattr(provider, name)).update(cache_info=cached.cache_info, cache_clear=cached.cache_clear)


def _look_up(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if current() is None:
        return wrapped(*args, **kwargs)
    call = Call(
        "lookup",
        wrapped.__name__.strip("_"),
        " ".join(map(str, (*args, *kwargs.values()))),
        read_only=True,
    )
    return perform(call, lambda: wrapped(*args, **kwargs))


def _prepare_api_key(wrapped: Any, helper: Any, args: Any, kwargs: Any) -> Any:
    """On replay, give a dummy in the form of Hugging Face's own token where that is missing or redacted."""
    if not replaying():
        return wrapped(*args, **kwargs)
    try:
        key = wrapped(*args, **kwargs)
    except ValueError:
        key = None
    # The path depends on whether the key is Hugging Face's own.
    return f"hf_{DUMMY_KEY}" if not key or key.startswith(_OWN_TOKEN) else key
