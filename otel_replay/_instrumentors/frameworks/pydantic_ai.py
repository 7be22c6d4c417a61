"""Makes steps of pydantic-ai's function tools and of the user's own toolsets, and records its run ids."""

from __future__ import annotations

import sys
from typing import Any

from otel_replay._boundary import Patcher, Role, classify, current, require, require_parameters
from otel_replay._instrumentors.common.seams import Overrides, record_ids
from otel_replay._instrumentors.common.tool_effects import Handle, watch
from otel_replay._instrumentors.common.tool_runs import ToolRun
from otel_replay._instrumentors.common.tool_steps import describe, describe_with, is_step

# The methods by which a tool asks something of its run. Older releases have only some of them.
_EFFECTS = (
    "cancel",
    "dequeue",
    "emit",
    "enqueue",
    "load_capability",
    "request_compaction",
    "set_enqueue_priority",
    "submit_output",
    "unload_capability",
)


def install(module: Any, patch: Patcher) -> None:
    """Patch `pydantic_ai`."""
    toolsets = module.toolsets
    require(module, "_uuid.uuid7", "RunContext.deps", "RunContext.usage", "toolsets.CombinedToolset.apply")
    require(module._function_schema.FunctionSchema, "function", "takes_ctx")
    require(sys.modules["pydantic_ai.toolsets.function"], "FunctionToolsetTool.call_func")
    require_parameters(toolsets.FunctionToolset.call_tool, "name", "tool_args", "ctx", "tool")
    overrides = Overrides(patch, "call_tool", _call_tool)

    def cover(leaf: Any) -> None:
        # The library's other toolsets only steer the run, or call an MCP server, which is a step anyway.
        if not type(leaf).call_tool.__module__.startswith("pydantic_ai."):
            overrides.cover(type(leaf))

    async def route(wrapped: Any, combined: Any, args: Any, kwargs: Any) -> Any:
        if current() is not None:
            combined.apply(cover)
        return await wrapped(*args, **kwargs)

    patch.wrap(toolsets.FunctionToolset, "call_tool", _call_tool)
    patch.wrap(toolsets.CombinedToolset, "call_tool", route)
    for method in _EFFECTS:
        if hasattr(module.RunContext, method):
            watch(patch, Handle.PYDANTIC_AI_CONTEXT, module.RunContext, method)
    record_ids(patch, module._uuid.uuid7, 7)
    classify(Role.TELEMETRY, "pydantic_ai._version_check", "pydantic_ai._display")
    # These read ids and the clock once in a process, to fill a cache.
    classify(Role.QUIET, "pydantic_graph.id_types", "genai_prices.data_snapshot")


async def _call_tool(wrapped: Any, toolset: Any, args: Any, kwargs: Any) -> Any:
    if not is_step(toolset):
        return await wrapped(*args, **kwargs)
    return await describe_with(_describe, toolset, *args, **kwargs).arun(wrapped, *args, **kwargs)


def _describe(toolset: Any, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> ToolRun:
    # Only a function tool has a schema, which knows the user's function and whether that takes `ctx`.
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    shared = {"ctx.deps": ctx.deps, "ctx.usage": ctx.usage} if getattr(schema, "takes_ctx", True) else {}
    function = getattr(schema, "function", None)
    handles = {Handle.PYDANTIC_AI_CONTEXT: ctx}
    return describe(name, tool_args, function, tool=toolset, shared=shared, handles=handles)
