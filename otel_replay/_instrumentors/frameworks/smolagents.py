"""smolagents' tools and managed agents. A skipped tool's `setup` is skipped with it."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.tool_steps import ToolRun, describe, failsafe, is_step


def install(module: Any, patch: Patcher) -> None:
    def call_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool) or type(tool).forward is module.FinalAnswerTool.forward:
            return wrapped(*args, **kwargs)
        return _describe(tool, args, kwargs).run(wrapped, *args, **kwargs)

    def call_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(agent):
            return wrapped(*args, **kwargs)
        arguments = dict(zip(["task"], args, strict=False)) | kwargs
        return describe(agent.name or "agent", arguments, None, tool=agent).run(wrapped, *args, **kwargs)

    patch.wrap(module.Tool, "__call__", call_tool)
    patch.wrap(module.tools.PipelineTool, "__call__", call_tool)
    patch.wrap(module.MultiStepAgent, "__call__", call_agent)


@failsafe
def _describe(tool: Any, args: Any, kwargs: Any) -> ToolRun:
    arguments = dict(zip(tool.inputs, args, strict=False)) | kwargs
    arguments.pop("sanitize_inputs_outputs", None)
    return describe(tool.name, arguments, tool.forward, tool=tool)
