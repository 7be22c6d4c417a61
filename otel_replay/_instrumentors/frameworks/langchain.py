"""LangChain's tools. The step is `_run`, so validation, callbacks and error handling still happen."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

from otel_replay._boundary import Patcher, Role, classify
from otel_replay._instrumentors.common.seams import overrides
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

# Tools that only steer the agent, so they run on replay too.
_CONTROL = (
    "langchain.agents.middleware.todo",
    "langchain.agents.middleware.tool_search",
    "langgraph_supervisor.",
    "langgraph_swarm.",
)
_PLUMBING = ("run_manager", "callbacks")


def install(module: Any, patch: Patcher) -> None:
    def run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        step = _describe(module, tool, getattr(tool, "func", None) or wrapped, wrapped, args, kwargs)
        return step.run(wrapped, *args, **kwargs) if step else wrapped(*args, **kwargs)

    async def arun(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        function = getattr(tool, "coroutine", wrapped)  # if None, it calls `_run` in a thread
        step = function and _describe(module, tool, function, wrapped, args, kwargs)
        return await (step.arun(wrapped, *args, **kwargs) if step else wrapped(*args, **kwargs))

    covers = overrides(patch, "_run", run, module.BaseTool), overrides(patch, "_arun", arun, module.BaseTool)

    def start(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        for cover in covers:
            cover(type(tool))
        return wrapped(*args, **kwargs)

    patch.wrap(module.BaseTool, "run", start)
    patch.wrap(module.BaseTool, "arun", start)
    _watch_callbacks(sys.modules["langchain_core.callbacks.manager"], patch)
    classify(Role.TELEMETRY, "langsmith.client", "langchain_core.tracers.langchain")
    classify(Role.LOOKUP, "langsmith.env", "langchain_core.env")  # they run git, once in a process


def ambient() -> dict[str, Any]:
    """The config of the runnable or tool that is running."""
    return sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get() or {}


@lru_cache(maxsize=256)  # it resolves type hints
def _config_parameter(module: Any, function: Any) -> Any:
    return module._get_runnable_config_param(function)


@failsafe
def _describe(module: Any, tool: Any, function: Any, method: Any, args: Any, kwargs: Any) -> ToolRun | None:
    if not is_step(tool) or str(getattr(function, "__module__", "")).startswith(_CONTROL):
        return None
    config = ambient()
    graph = config.get("configurable", {})
    runtime = graph.get("__pregel_runtime")
    handles = {
        "Run": getattr(config.get("callbacks"), "parent_run_id", None),
        "Task": graph.get("__pregel_scratchpad"),
        "Stream": getattr(runtime, "stream_writer", None),
        "InMemoryStore": getattr(runtime, "store", None),
    }
    hidden = (*_PLUMBING, _config_parameter(module, getattr(method, "__func__", method)))
    given = {name: value for name, value in kwargs.items() if name not in hidden}
    arguments = tool._filter_injected_args(given) | ({"args": list(args)} if args else {})
    shared = {"runtime.context": getattr(runtime, "context", None)}
    for name, value in given.items():
        if name in arguments or value is handles["InMemoryStore"]:
            continue
        if isinstance(value, module._DirectlyInjectedToolArg):
            handles["ToolRuntime"] = value
        elif isinstance(value, str | int | float):
            arguments[name] = value
        elif name != "messages" and not (isinstance(value, dict) and "messages" in value):
            shared[name] = value
    metadata = tool.metadata or {}
    served = metadata.get("mcp")
    hints = served.get("tool", {}).get("annotations", {}) if isinstance(served, dict) else metadata
    read_only = hints.get("read_only_hint", hints.get("readOnlyHint")) is True
    return describe(
        tool.name, arguments, function, tool=tool, read_only=read_only, shared=shared, handles=handles
    )


def _watch_callbacks(module: Any, patch: Patcher) -> None:
    def tools_of(name: str) -> list[ToolRun]:
        return owners(name, getattr(ambient().get("callbacks"), "parent_run_id", None))

    def dispatch(original: Any, name: str, data: Any, **kwargs: Any) -> Any:
        with effect(tools_of("Run.event"), "Run.event", name, data):
            return original(name, data, **kwargs)

    async def adispatch(original: Any, name: str, data: Any, **kwargs: Any) -> Any:
        with effect(tools_of("Run.aevent"), "Run.aevent", name, data):
            return await original(name, data, **kwargs)

    def nested(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        runs = owners("Run.nested", kwargs.get("parent_run_id"))
        for run in runs:
            if run.handles.setdefault("nested", instance) is instance:
                with effect([run], "Run.nested", run.call.name):
                    pass
        return wrapped(*args, **kwargs)

    def miss(run_id: Any, name: str) -> None:
        handlers = ambient()["callbacks"].inheritable_handlers
        if any(type(handler).__name__ != "LangChainTracer" for handler in handlers):
            mark_inexact(
                f"the callbacks and streamed events of what ran inside {name} (step into it to get them)"
            )

    patch.intercept(module.dispatch_custom_event, dispatch)
    patch.intercept(module.adispatch_custom_event, adispatch)
    patch.wrap(module.BaseRunManager, "__init__", nested)
    repeat("Run.event", lambda _, name, data: module.dispatch_custom_event(name, data))
    repeat("Run.aevent", lambda _, name, data: module.adispatch_custom_event(name, data))
    repeat("Run.nested", miss)
