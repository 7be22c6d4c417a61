"""anthropic sends through httpx. This adds its tool runner's tools, and a replay's keyless shortcut."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, Role, classify
from otel_replay._instrumentors.common.credentials import excuse_key
from otel_replay._instrumentors.common.tool_steps import describe, is_step
from otel_replay._instrumentors.models import shortcut


def install(module: Any, patch: Patcher) -> None:
    if module.__name__ == "anthropic.lib.tools":
        patch.wrap(module.BetaFunctionTool, "call", _tool_caller("run"))
        patch.wrap(module.BetaAsyncFunctionTool, "call", _tool_caller("arun"))
        return
    classify(Role.QUIET, "anthropic._tracing", "anthropic.lib._tracing")
    shortcut.install(module, patch, module.Anthropic, module.AsyncAnthropic)
    excuse_key(patch, module.Anthropic, module.AsyncAnthropic)


def _tool_caller(method: str) -> Any:
    def call(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        arguments = args[0] if args else kwargs.get("input")
        if not is_step(tool) or not isinstance(arguments, dict):
            return wrapped(*args, **kwargs)
        return getattr(describe(tool.name, arguments, tool.func, tool=tool), method)(wrapped, *args, **kwargs)

    return call
