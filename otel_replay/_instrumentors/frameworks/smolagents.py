"""Makes steps of smolagents' tools and managed agents. A skipped tool's `setup` is skipped with it."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, require, require_parameters
from otel_replay._instrumentors.common.tool_runs import ToolRun
from otel_replay._instrumentors.common.tool_steps import describe, describe_with, is_step


def install(module: Any, patch: Patcher) -> None:
    """Patch `smolagents`."""
    require(module, "FinalAnswerTool.forward", "Tool.inputs", "Tool.name", "MultiStepAgent.name")
    require_parameters(module.MultiStepAgent.__call__, "task")

    def call_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool) or type(tool).forward is module.FinalAnswerTool.forward:
            return wrapped(*args, **kwargs)
        return describe_with(_describe_tool, tool, args, kwargs).run(wrapped, *args, **kwargs)

    patch.wrap(module.Tool, "__call__", call_tool)
    patch.wrap(module.tools.PipelineTool, "__call__", call_tool)
    patch.wrap(module.MultiStepAgent, "__call__", _call_agent)


def _call_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    if not is_step(agent):
        return wrapped(*args, **kwargs)
    return describe_with(_describe_agent, agent, args, kwargs).run(wrapped, *args, **kwargs)


def _describe_tool(tool: Any, args: Any, kwargs: Any) -> ToolRun:
    arguments = dict(zip(tool.inputs, args, strict=False)) | kwargs
    arguments.pop("sanitize_inputs_outputs", None)
    return describe(tool.name, arguments, tool.forward, tool=tool)


def _describe_agent(agent: Any, args: Any, kwargs: Any) -> ToolRun:
    arguments = dict(zip(["task"], args, strict=False)) | kwargs
    return describe(agent.name or "agent", arguments, None, tool=agent)
