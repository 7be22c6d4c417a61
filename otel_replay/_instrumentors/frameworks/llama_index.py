"""Makes steps of LlamaIndex's tools. Its agents are workflows, which `workflows` covers."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, Role, classify, failsafe, require
from otel_replay._instrumentors.common.seams import Detour, Overrides, interpose
from otel_replay._instrumentors.common.tool_effects import Handle
from otel_replay._instrumentors.common.tool_runs import ToolRun
from otel_replay._instrumentors.common.tool_steps import describe, describe_with, is_step
from otel_replay._instrumentors.frameworks import workflows

# The hand-off tool only steers the agents, so it runs on replay too.
_CONTROL = "llama_index.core.agent.workflow."


def install(module: Any, patch: Patcher) -> None:
    """Patch `llama_index.core.tools` or `workflows.context.context`."""
    if module.__name__ == "workflows.context.context":
        workflows.install(module, patch)
        return
    _install_function_tools(module.FunctionTool, patch)
    _install_tool_classes(module, patch)
    classify(Role.QUIET, "llama_index_instrumentation")


def _install_function_tools(cls: Any, patch: Patcher) -> None:
    """The step is the user's function, so a replay still parses its output and runs the tool's callback."""
    require(cls, "real_fn", "ctx_param_name")

    def detour(tool: Any, function: Any, wrapper: Any) -> Any:
        steers = str(getattr(tool.real_fn, "__module__", "")).startswith(_CONTROL)
        return function if steers else Detour(function, wrapper, tool)

    interpose(patch, cls, "_fn", cls.call, lambda tool, fn: detour(tool, fn, _call_function))
    interpose(patch, cls, "_async_fn", cls.acall, lambda tool, fn: detour(tool, fn, _acall_function))


def _install_tool_classes(module: Any, patch: Patcher) -> None:
    """Any other tool's step is its `call` or `acall`. Agents pass each tool through an adapter first."""
    known = module.QueryEngineTool, module.RetrieverTool
    for cls in known:
        patch.wrap(cls, "call", _call_method)
        patch.wrap(cls, "acall", _acall_method)
    calls = Overrides(patch, "call", _call_method, module.FunctionTool, *known)
    acalls = Overrides(patch, "acall", _acall_method, module.FunctionTool, *known)

    def adapt(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        adapted = original(*args, **kwargs)
        calls.cover(type(adapted))
        acalls.cover(type(adapted))
        return adapted

    patch.intercept(module.adapt_to_async_tool, adapt)


def _call_method(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    if not is_step(tool):
        return wrapped(*args, **kwargs)
    return describe_with(_describe, tool, wrapped.function, args, kwargs).run(wrapped, *args, **kwargs)


async def _acall_method(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    if not is_step(tool):
        return await wrapped(*args, **kwargs)
    return await describe_with(_describe, tool, wrapped.function, args, kwargs).arun(wrapped, *args, **kwargs)


def _call_function(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    return describe_with(_describe, tool, tool.real_fn, args, kwargs).run(wrapped, *args, **kwargs)


async def _acall_function(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    """An async tool may also change the agent's state in place, with no call that could be repeated."""
    run = describe_with(_describe, tool, tool.real_fn, args, kwargs)
    store: Any = run.body.handles.get(Handle.WORKFLOW_STORE)
    if not workflows.is_in_memory(store):
        return await run.arun(wrapped, *args, **kwargs)

    async def watching_state() -> Any:
        before = workflows.fingerprint(await store.get("state", None))
        try:
            return await wrapped(*args, **kwargs)
        finally:
            with failsafe("what a tool did to its agent's state"):
                state = await store.get("state", None)
                if workflows.fingerprint(state) != before:
                    workflows.EDIT.store([run.body], {"state": state}, [])

    return await run.arun(watching_state)


def _describe(tool: Any, function: Any, args: Any, kwargs: Any) -> ToolRun:
    arguments = kwargs | ({"args": list(args)} if args else {})
    ctx = arguments.pop(getattr(tool, "ctx_param_name", None), None)  # only a FunctionTool takes one
    handles = {Handle.WORKFLOW_CONTEXT: ctx, Handle.WORKFLOW_STORE: getattr(ctx, "store", None)}
    return describe(tool.metadata.name or "tool", arguments, function, tool=tool, handles=handles)
