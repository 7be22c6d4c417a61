"""anthropic sends through httpx. This adds its tool runner's tools, and a replay's keyless shortcut."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, Role, classify, require
from otel_replay._instrumentors.common.credentials import skip_key_check
from otel_replay._instrumentors.common.tool_steps import describe, is_step
from otel_replay._instrumentors.models import shortcut


def install(module: Any, patch: Patcher) -> None:
    if module.__name__ == "anthropic.lib.tools":
        for tool in module.BetaFunctionTool, module.BetaAsyncFunctionTool:
            require(tool, "name", "func")
        patch.wrap(module.BetaFunctionTool, "call", _call_tool)
        patch.wrap(module.BetaAsyncFunctionTool, "call", _acall_tool)
        return
    classify(Role.QUIET, "anthropic._tracing", "anthropic.lib._tracing")
    shortcut.install(module, patch, module.Anthropic, module.AsyncAnthropic)
    skip_key_check(patch, module.Anthropic, module.AsyncAnthropic)


def _call_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    arguments = args[0] if args else kwargs.get("input")
    if not is_step(tool) or not isinstance(arguments, dict):
        return wrapped(*args, **kwargs)
    return describe(tool.name, arguments, tool.func, tool=tool).run(wrapped, *args, **kwargs)


async def _acall_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    arguments = args[0] if args else kwargs.get("input")
    if not is_step(tool) or not isinstance(arguments, dict):
        return await wrapped(*args, **kwargs)
    return await describe(tool.name, arguments, tool.func, tool=tool).arun(wrapped, *args, **kwargs)
