"""huggingface_hub sends through httpx. This adds what it looks up once a process, and a dummy token."""

from __future__ import annotations

import sys
from typing import Any

from otel_replay._boundary import Call, Patcher, perform, replaying
from otel_replay._instrumentors.common.credentials import DUMMY_KEY

# Each is a step even when it is answered from the cache, so that a cold process can replay a warm one.
_CACHED = ("_fetch_inference_provider_mapping", "_fetch_recommended_models", "_check_supported_task")


def install(module: Any, patch: Patcher) -> None:
    patch.wrap(module.TaskProviderHelper, "_prepare_api_key", _prepare_api_key)
    for name, provider in list(sys.modules.items()):
        if name.startswith(module.__name__):
            for cached in vars(provider).keys() & _CACHED:
                patch.wrap(provider, cached, _look_up)


def _look_up(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    call = Call(
        "lookup",
        wrapped.__name__.strip("_"),
        " ".join(map(str, (*args, *kwargs.values()))),
        read_only=True,
    )
    return perform(call, lambda: wrapped(*args, **kwargs))


def _prepare_api_key(wrapped: Any, helper: Any, args: Any, kwargs: Any) -> Any:
    if not replaying():
        return wrapped(*args, **kwargs)
    try:
        key = wrapped(*args, **kwargs)
    except ValueError:
        key = None
    # The path depends on whether the key is Hugging Face's own.
    return f"hf_{DUMMY_KEY}" if not key or key.startswith(("__REDACTED_HF", "__REDACTED_HUGGING")) else key
