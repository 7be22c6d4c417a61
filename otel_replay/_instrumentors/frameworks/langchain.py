"""Makes steps of LangChain's tools.

The step is `_run`, so validation, callbacks and error handling still happen on replay.
"""

from __future__ import annotations

import sys
from functools import lru_cache, partial
from typing import Any

from otel_replay._boundary import Patcher, Role, classify, require, require_parameters
from otel_replay._instrumentors.common.seams import Overrides
from otel_replay._instrumentors.common.tool_effects import Effect, Handle, mark_inexact, offer
from otel_replay._instrumentors.common.tool_runs import ToolRun
from otel_replay._instrumentors.common.tool_steps import describe, describe_with, is_step
from otel_replay.errors import Abort

# Where LangGraph keeps its own objects in a config. Its instrumentor checks these.
RUNTIME_KEY = "__pregel_runtime"
SCRATCHPAD_KEY = "__pregel_scratchpad"

# The modules of tools that only steer the agent, and so run on replay too.
_CONTROL = (
    "langchain.agents.middleware.todo",
    "langchain.agents.middleware.tool_search",
    "langgraph_supervisor.",
    "langgraph_swarm.",
)
_CALLBACK_PARAMETERS = ("run_manager", "callbacks")


def install(module: Any, patch: Patcher) -> None:
    """Patch `module`, which holds LangChain's tools or its chat models."""
    if module.__name__.endswith("chat_models"):
        patch.for_replay(partial(_install_for_replay, module))
        return
    require(module, "_get_runnable_config_param", "_DirectlyInjectedToolArg")
    require(module, "BaseTool._run", "BaseTool._arun", "BaseTool._filter_injected_args")
    require(sys.modules["langchain_core.runnables.config"], "var_child_runnable_config")

    def run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        function = getattr(tool, "func", None) or wrapped.function
        if not is_step(tool) or _steers(function):
            return wrapped(*args, **kwargs)
        step = describe_with(_describe, module, tool, function, wrapped.function, args, kwargs)
        return step.run(wrapped, *args, **kwargs)

    async def arun(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        function = getattr(tool, "coroutine", wrapped.function)  # if None, it calls `_run` in a thread
        if function is None or not is_step(tool) or _steers(function):
            return await wrapped(*args, **kwargs)
        step = describe_with(_describe, module, tool, function, wrapped.function, args, kwargs)
        return await step.arun(wrapped, *args, **kwargs)

    runs = Overrides(patch, "_run", run, module.BaseTool)
    aruns = Overrides(patch, "_arun", arun, module.BaseTool)

    def start(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        runs.cover(type(tool))
        aruns.cover(type(tool))
        return wrapped(*args, **kwargs)

    patch.wrap(module.BaseTool, "run", start)
    patch.wrap(module.BaseTool, "arun", start)
    callbacks = sys.modules["langchain_core.callbacks.manager"]
    _watch_custom_events(callbacks, patch)
    _watch_nested_runs(callbacks, patch)
    classify(Role.TELEMETRY, "langsmith.client", "langchain_core.tracers.langchain")
    classify(Role.LOOKUP, "langsmith.env", "langchain_core.env")  # they run git, once in a process


def _install_for_replay(module: Any, patch: Patcher) -> None:
    patch.wrap(module.BaseChatModel, "agenerate", _generate)


async def _generate(wrapped: Any, _model: Any, args: Any, kwargs: Any) -> Any:
    """Let out an `Abort`, which LangChain gathers and then takes for a result, since it is no `Exception`."""
    try:
        return await wrapped(*args, **kwargs)
    except AttributeError as error:
        if isinstance(error.obj, Abort):
            raise error.obj from None
        raise


def current_config() -> dict[str, Any]:
    """The config of the runnable or tool that is running."""
    return sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get() or {}


def _current_run_id() -> Any:
    """The id of the runnable or tool that is running, if its callbacks have a manager."""
    return getattr(current_config().get("callbacks"), "parent_run_id", None)


def _steers(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith(_CONTROL)


@lru_cache(maxsize=256)  # it resolves type hints
def _config_parameter(module: Any, function: Any) -> Any:
    return module._get_runnable_config_param(function)


def _describe(module: Any, tool: Any, function: Any, method: Any, args: Any, kwargs: Any) -> ToolRun:
    """The key has the model's arguments and the injected scalars. Other injected objects are lent."""
    graph = current_config().get("configurable", {})
    runtime = graph.get(RUNTIME_KEY)  # None outside a graph
    handles = {
        Handle.LANGCHAIN_RUN: _current_run_id(),
        Handle.LANGGRAPH_TASK: graph.get(SCRATCHPAD_KEY),
        Handle.LANGGRAPH_STREAM: getattr(runtime, "stream_writer", None),
        Handle.LANGGRAPH_STORE: getattr(runtime, "store", None),
    }
    hidden = (*_CALLBACK_PARAMETERS, _config_parameter(module, getattr(method, "__func__", method)))
    given = {name: value for name, value in kwargs.items() if name not in hidden}
    arguments = tool._filter_injected_args(given) | ({"args": list(args)} if args else {})
    shared = {"runtime.context": getattr(runtime, "context", None)}
    if chosen := {name: value for name, value in graph.items() if _is_users_choice(name, value)}:
        shared["configurable"] = chosen
    for name, value in given.items():
        if name in arguments or value is handles[Handle.LANGGRAPH_STORE]:
            continue
        if isinstance(value, module._DirectlyInjectedToolArg):
            handles[Handle.LANGGRAPH_TOOL_RUNTIME] = value
        elif isinstance(value, str | int | float):
            arguments[name] = value
        elif name != "messages" and not (isinstance(value, dict) and "messages" in value):
            shared[name] = value
    read_only = _is_hinted_read_only(tool.metadata or {})
    return describe(
        tool.name, arguments, function, tool=tool, read_only=read_only, shared=shared, handles=handles
    )


def _is_users_choice(name: object, value: object) -> bool:
    """Whether an entry of a config's `configurable` may say whom a run is for, as a "user_id" does."""
    return type(value) in (str, int) and not str(name).startswith(("__", "checkpoint_"))


def _is_hinted_read_only(metadata: dict[str, Any]) -> bool:
    """Whether an MCP server has said so of a tool, in either place where LangChain's adapters keep that."""
    served = metadata.get("mcp")
    hints = served.get("tool", {}).get("annotations", {}) if isinstance(served, dict) else metadata
    return hints.get("read_only_hint", hints.get("readOnlyHint")) is True


def _watch_custom_events(callbacks: Any, patch: Patcher) -> None:
    """Make an effect of each custom event that a tool dispatches."""
    send, asend = callbacks.dispatch_custom_event, callbacks.adispatch_custom_event
    require_parameters(send, "name", "data")
    require_parameters(asend, "name", "data")
    event = Effect(Handle.LANGCHAIN_RUN, "event", lambda _run_id, name, data: send(name, data))
    aevent = Effect(Handle.LANGCHAIN_RUN, "aevent", lambda _run_id, name, data: asend(name, data))

    def dispatch(original: Any, name: str, data: Any, **kwargs: Any) -> Any:
        with event.happening(event.owners(_current_run_id()), name, data):
            return original(name, data, **kwargs)

    async def adispatch(original: Any, name: str, data: Any, **kwargs: Any) -> Any:
        with aevent.happening(aevent.owners(_current_run_id()), name, data):
            return await original(name, data, **kwargs)

    offer(patch, event, aevent)
    patch.intercept(send, dispatch)
    patch.intercept(asend, adispatch)


def _watch_nested_runs(callbacks: Any, patch: Patcher) -> None:
    """Note once that a tool ran a chain or model, whose callbacks a replay that skips it won't fire."""
    require(callbacks, "BaseCallbackManager.inheritable_handlers", "BaseCallbackManager.parent_run_id")

    def miss(_run_id: Any, name: str) -> None:
        handlers = current_config()["callbacks"].inheritable_handlers
        if any(type(handler).__name__ != "LangChainTracer" for handler in handlers):
            mark_inexact(
                f"the callbacks and streamed events of what ran inside {name} (step into it to get them)"
            )

    def create(wrapped: Any, manager: Any, args: Any, kwargs: Any) -> Any:
        for body in nested.owners(kwargs.get("parent_run_id")):
            if body.unheard.setdefault("callbacks", manager) is manager:  # true in only one thread
                nested.store([body], body.name)
        return wrapped(*args, **kwargs)

    nested = Effect(Handle.LANGCHAIN_RUN, "nested", miss)
    offer(patch, nested)
    patch.wrap(callbacks.BaseRunManager, "__init__", create)
