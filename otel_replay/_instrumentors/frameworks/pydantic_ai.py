"""pydantic-ai's function tools, the user's own toolsets, and its run ids."""

from __future__ import annotations

import sys
from typing import Any

from otel_replay._boundary import Patcher, Role, classify, current
from otel_replay._instrumentors.common.seams import overrides, record_ids
from otel_replay._instrumentors.common.tool_steps import ToolRun, describe, failsafe, is_step, watch

# What a tool can ask of its run. Older releases have only some of them.
_EFFECTS = """emit enqueue dequeue set_enqueue_priority submit_output request_compaction load_capability
    unload_capability cancel"""


def install(module: Any, patch: Patcher) -> None:
    toolsets = sys.modules["pydantic_ai.toolsets"]

    def call_tool(wrapped: Any, toolset: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(toolset):
            return wrapped(*args, **kwargs)
        return _describe(toolset, *args, **kwargs).arun(wrapped, *args, **kwargs)

    cover = overrides(patch, "call_tool", call_tool)
    cover(toolsets.FunctionToolset)

    def route(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if current() is not None:
            instance.apply(cover_users)
        return wrapped(*args, **kwargs)

    def cover_users(leaf: Any) -> None:
        # Its own other toolsets only steer the run, or call an MCP server, which is a step anyway.
        if not leaf.call_tool.__module__.startswith("pydantic_ai."):
            cover(type(leaf))

    patch.wrap(toolsets.CombinedToolset, "call_tool", route)
    watch(patch, module.RunContext, *(name for name in _EFFECTS.split() if hasattr(module.RunContext, name)))
    record_ids(patch, sys.modules["pydantic_ai._uuid"].uuid7, 7)
    classify(Role.TELEMETRY, "pydantic_ai._version_check", "pydantic_ai._display")
    # These read ids and the clock once in a process, to fill a cache.
    classify(Role.QUIET, "pydantic_graph.id_types", "genai_prices.data_snapshot")


@failsafe
def _describe(toolset: Any, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> ToolRun:
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    shared = {"ctx.deps": ctx.deps, "ctx.usage": ctx.usage} if getattr(schema, "takes_ctx", True) else {}
    function = getattr(schema, "function", None)
    return describe(name, tool_args, function, tool=toolset, shared=shared, handles={"RunContext": ctx})
