"""Makes steps of the OpenAI Agents SDK's local tools. Its hosted tools are part of the model's step."""

from __future__ import annotations

import json
import sys
from typing import Any

from otel_replay._boundary import Patcher, failsafe, require, require_parameters
from otel_replay._boundary.requirements import Moved
from otel_replay._instrumentors.common.seams import Detour, interpose
from otel_replay._instrumentors.common.tool_effects import Effect, Handle, mark_inexact, offer
from otel_replay._instrumentors.common.tool_runs import ToolRun
from otel_replay._instrumentors.common.tool_steps import describe, describe_with, is_step


def install(actions: Any, patch: Patcher) -> None:
    """Patch `agents.run_internal.tool_actions`, and the modules of tools and agents that it has imported."""
    tools = sys.modules["agents.tool"]
    _install_function_tools(tools, patch)
    _watch_agent_tools(sys.modules["agents.agent"], patch)
    interpose(patch, tools.CustomTool, "on_invoke_tool", actions.CustomToolAction.execute, _custom_tool)
    interpose(patch, tools.ShellTool, "executor", actions.ShellAction.execute, _executor)
    interpose(patch, tools.LocalShellTool, "executor", actions.LocalShellAction.execute, _executor)
    interpose(patch, tools.ApplyPatchTool, "editor", actions.ApplyPatchAction.execute, _Editor)
    require_parameters(actions.ComputerAction._execute_action_and_capture, "computer", "tool_call")
    patch.wrap(actions.ComputerAction, "_execute_action_and_capture", _use_computer)


def _install_function_tools(tools: Any, patch: Patcher) -> None:
    """A decorated tool's step lies inside the SDK's failure handler, which thus sees a replayed exception."""
    handler = tools._FailureHandlingFunctionToolInvoker
    require(handler, "_function_tool", "_get_wrapped_callable")
    require(tools.FunctionTool, "_mcp_server_ref", "_is_agent_tool")

    def handwritten(tool: Any, invoke: Any) -> Any:
        return invoke if isinstance(invoke, handler) else _function_tool(tool, invoke, invoke)

    def decorated(instance: Any, invoke: Any) -> Any:
        return _function_tool(instance._function_tool, invoke, instance._get_wrapped_callable())

    interpose(patch, handler, "_invoke_tool_impl", handler.__call__, decorated)
    reader = tools._invoke_function_tool_with_metadata
    interpose(patch, tools.FunctionTool, "on_invoke_tool", reader, handwritten)


def _watch_agent_tools(agents: Any, patch: Patcher) -> None:
    """Note that an `as_tool` agent paused for an approval, which a replay that skips it can't repeat."""
    if "on_stream" not in agents.Agent.as_tool.__code__.co_cellvars:
        raise Moved("Agent.as_tool no longer keeps on_stream in a closure")
    require_parameters(agents.record_agent_tool_run_result, "tool_call")

    def miss(_call: Any, name: str) -> None:
        mark_inexact(f"the approval that {name} waited for (step into it)")

    def pause(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        with paused.happening(paused.owners(args[0]), args[0].name):
            return wrapped(*args, **kwargs)

    paused = Effect(Handle.OPENAI_AGENTS_CALL, "paused", miss)
    offer(patch, paused)
    patch.wrap(agents, "record_agent_tool_run_result", pause)


def _function_tool(tool: Any, invoke: Any, function: Any) -> Any:
    """What the SDK is to call in place of `invoke`, which runs the user's `function`."""
    if tool._mcp_server_ref is not None:  # the request to the server is the step
        return invoke

    async def call(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        run = describe_with(_describe_input, tool, function, *args, **kwargs)
        result = await run.arun(wrapped, *args, **kwargs)
        if run.skipped and tool._is_agent_tool and _streams(invoke):
            mark_inexact(f"the events that {tool.name} streamed (step into it to get them)")
        return result

    return Detour(invoke, call)


def _streams(invoke: Any) -> bool:
    """Whether the agent that `invoke` runs was made a tool with an `on_stream` callback."""
    cells = dict(zip(invoke.__code__.co_freevars, invoke.__closure__ or (), strict=True))
    return "on_stream" in cells and cells["on_stream"].cell_contents is not None


def _custom_tool(tool: Any, invoke: Any) -> Detour:
    async def call(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        run = describe_with(_describe_input, tool, invoke, *args, **kwargs)
        return await run.arun(wrapped, *args, **kwargs)

    return Detour(invoke, call)


def _executor(tool: Any, execute: Any) -> Detour:
    def describe_request(request: Any) -> ToolRun:
        return _describe(tool.name, {"action": request.data.action}, execute, request.ctx_wrapper)

    async def call(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        return await describe_with(describe_request, *args, **kwargs).arun(wrapped, *args, **kwargs)

    return Detour(execute, call)


class _Editor:
    """The apply_patch editor, with each of its operations as a step."""

    def __init__(self, tool: Any, editor: Any) -> None:
        self._tool, self._editor = tool, editor

    def __getattr__(self, method: str) -> Any:
        edit = getattr(self._editor, method)
        with failsafe("a call of a tool"):
            return Detour(edit, _edit, self._tool)
        return edit


async def _edit(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    run = describe_with(_describe_edit, tool, wrapped.function, *args, **kwargs)
    return await run.arun(wrapped, *args, **kwargs)


async def _use_computer(wrapped: Any, _cls: Any, args: Any, kwargs: Any) -> Any:
    if not is_step(args[0]):
        return await wrapped(*args, **kwargs)
    return await describe_with(_describe_computer, *args, **kwargs).arun(wrapped, *args, **kwargs)


def _describe_input(tool: Any, function: Any, ctx: Any, text: str) -> ToolRun:
    """Describe a call whose arguments are the model's text, which is usually a JSON object."""
    try:
        arguments = json.loads(text)
    except (TypeError, ValueError):
        arguments = None
    return _describe(tool.name, arguments if type(arguments) is dict else {"input": text}, function, ctx)


def _describe_edit(tool: Any, edit: Any, operation: Any) -> ToolRun:
    arguments = {name: getattr(operation, name, None) for name in ("type", "path", "diff", "move_to")}
    return _describe(tool.name, arguments, edit, operation.ctx_wrapper)


def _describe_computer(computer: Any, tool_call: Any) -> ToolRun:
    return describe("computer", tool_call.model_dump(include={"action", "actions"}, exclude_none=True), None)


def _describe(name: str, arguments: dict[str, Any], function: Any, ctx: Any) -> ToolRun:
    shared = {f"ctx.{part}": getattr(ctx, part, None) for part in ("context", "usage")}
    handles = {Handle.OPENAI_AGENTS_CALL: getattr(ctx, "tool_call", None)}  # only a function tool has one
    return describe(name, arguments, function, shared=shared, handles=handles)
