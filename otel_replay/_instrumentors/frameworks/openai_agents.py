"""The OpenAI Agents SDK's local tools. Hand-offs are no tools, and hosted tools are the model's."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.seams import interpose
from otel_replay._instrumentors.common.tool_steps import (
    ToolRun,
    describe,
    effect,
    failsafe,
    is_step,
    mark_inexact,
    owners,
    repeat,
)


def install(module: Any, patch: Patcher) -> None:
    tools, actions = sys.modules["agents.tool"], module
    invoker = tools._FailureHandlingFunctionToolInvoker

    def plain(tool: Any, invoke: Any) -> Any:
        return invoke if isinstance(invoke, invoker) else _function(tool, invoke, invoke)

    def decorated(instance: Any, invoke: Any) -> Any:
        # Inside the failure handler, so that it sees the recorded exception.
        return _function(instance._function_tool, invoke, instance._get_wrapped_callable())

    def executor(tool: Any, execute: Any) -> Any:
        def call(request: Any) -> Any:
            arguments = {"action": request.data.action}
            return _describe(tool.name, arguments, execute, request.ctx_wrapper).arun(execute, request)

        return call

    def computer(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(args[0]):
            return wrapped(*args, **kwargs)
        arguments = args[1].model_dump(include={"action", "actions"}, exclude_none=True)
        return describe("computer", arguments, None).arun(wrapped, *args, **kwargs)

    def pause(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        with effect(owners("Call.paused", args[0]), "Call.paused", args[0].name):
            return wrapped(*args, **kwargs)

    interpose(patch, invoker, "_invoke_tool_impl", invoker.__call__, decorated)
    interpose(patch, tools.FunctionTool, "on_invoke_tool", tools._invoke_function_tool_with_metadata, plain)
    interpose(patch, tools.CustomTool, "on_invoke_tool", actions.CustomToolAction.execute, plain)
    interpose(patch, tools.ShellTool, "executor", actions.ShellAction.execute, executor)
    interpose(patch, tools.LocalShellTool, "executor", actions.LocalShellAction.execute, executor)
    interpose(patch, tools.ApplyPatchTool, "editor", actions.ApplyPatchAction.execute, _Editor)
    patch.wrap(actions.ComputerAction, "_execute_action_and_capture", computer)
    patch.wrap(sys.modules["agents.agent"], "record_agent_tool_run_result", pause)
    repeat("Call.paused", lambda _, name: mark_inexact(f"the approval that {name} waited for (step into it)"))


@failsafe
def _describe(name: str, arguments: dict[str, Any], function: Any, ctx: Any) -> ToolRun:
    shared = {f"ctx.{part}": getattr(ctx, part, None) for part in ("context", "usage")}
    return describe(
        name, arguments, function, shared=shared, handles={"Call": getattr(ctx, "tool_call", None)}
    )


def _function(tool: Any, invoke: Any, function: Any) -> Callable[..., Any]:
    if getattr(tool, "_mcp_server_ref", None) is not None:  # the call to the server is the step
        return invoke  # type: ignore[no-any-return]

    @functools.wraps(invoke)
    async def call(ctx: Any, text: str) -> Any:
        try:
            arguments = json.loads(text)
        except (TypeError, ValueError):
            arguments = None
        step = _describe(tool.name, arguments if type(arguments) is dict else {"input": text}, function, ctx)
        result = await step.arun(invoke, ctx, text)
        if not step.ran and getattr(tool, "_is_agent_tool", False) and _streams(invoke):
            mark_inexact(f"the events that {tool.name} streamed (step into it to get them)")
        return result

    return call


def _streams(invoke: Any) -> bool:
    cells = dict(zip(invoke.__code__.co_freevars, invoke.__closure__, strict=True))
    return "on_stream" in cells and cells["on_stream"].cell_contents is not None


class _Editor:
    """The apply_patch editor, with each of its operations as a step."""

    def __init__(self, tool: Any, editor: Any) -> None:
        self._name, self._editor = tool.name, editor

    def __getattr__(self, method: str) -> Callable[[Any], Any]:
        edit = getattr(self._editor, method)

        def call(operation: Any) -> Any:
            arguments = {name: getattr(operation, name, None) for name in ("type", "path", "diff", "move_to")}
            return _describe(self._name, arguments, edit, operation.ctx_wrapper).arun(edit, operation)

        return call
