"""LlamaIndex's tools. Its agents are workflows, which `_workflows` covers."""

from __future__ import annotations

import functools
from typing import Any

from otel_replay._boundary import Patcher, Role, classify
from otel_replay._instrumentors.common.seams import interpose, overrides
from otel_replay._instrumentors.common.tool_steps import ToolRun, describe, effect, failsafe, is_step
from otel_replay._instrumentors.frameworks import workflows

_CONTROL = "llama_index.core.agent.workflow."  # the hand-off


def install(module: Any, patch: Patcher) -> None:
    if module.__name__ == "workflows.context.context":
        workflows.install(module, patch)
        return

    def function(way: Any, tool: Any, fn: Any) -> Any:
        if str(getattr(tool.real_fn, "__module__", "")).startswith(_CONTROL):
            return fn
        return lambda *args, **kwargs: way(_describe(tool, tool.real_fn, args, kwargs), fn, *args, **kwargs)

    def method(way: Any, wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool):
            return wrapped(*args, **kwargs)
        return way(_describe(tool, wrapped, args, kwargs), wrapped, *args, **kwargs)

    plain = module.FunctionTool
    interpose(patch, plain, "_fn", plain.call, functools.partial(function, ToolRun.run))
    interpose(patch, plain, "_async_fn", plain.acall, functools.partial(function, _arun))
    covers = [
        overrides(patch, "call", functools.partial(method, ToolRun.run), plain),
        overrides(patch, "acall", functools.partial(method, ToolRun.arun), plain),
    ]

    def adapt(original: Any, tool: Any) -> Any:
        adapted = original(tool)
        for cover in covers:
            cover(type(adapted))
        return adapted

    patch.intercept(module.adapt_to_async_tool, adapt)
    for cover in covers:
        cover(module.QueryEngineTool)
        cover(module.RetrieverTool)
    classify(Role.QUIET, "llama_index_instrumentation")


@failsafe
def _describe(tool: Any, function: Any, args: Any, kwargs: Any) -> ToolRun:
    arguments = kwargs | ({"args": list(args)} if args else {})
    ctx = arguments.pop(getattr(tool, "ctx_param_name", None), None)
    handles = {"Context": ctx, "InMemoryStateStore": getattr(ctx, "store", None)}
    return describe(tool.metadata.name or "tool", arguments, function, tool=tool, handles=handles)


async def _arun(step: ToolRun, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A tool may also change the agent's state in place, with no call that could be repeated."""
    store: Any = step.handles.get("InMemoryStateStore")

    async def body() -> Any:
        before = workflows.key(await store.get("state", None))
        try:
            return await function(*args, **kwargs)
        finally:
            if workflows.key(state := await store.get("state", None)) != before:
                with effect([step], "InMemoryStateStore.edit", {"state": state}, []):
                    pass

    return await (
        step.arun(body) if hasattr(store, "_memory_storage") else step.arun(function, *args, **kwargs)
    )
