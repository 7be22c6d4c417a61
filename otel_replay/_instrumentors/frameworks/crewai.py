"""Makes steps of CrewAI's tools, and keeps its event bus, telemetry and logs from disturbing a replay."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from otel_replay._boundary import (
    Patcher,
    Role,
    classify,
    current,
    enter,
    failsafe,
    leave,
    replaying,
    require,
    require_parameters,
    untracked,
)
from otel_replay._instrumentors.common.tool_effects import Effect, Handle, ToolBody, mark_inexact, offer
from otel_replay._instrumentors.common.tool_runs import ToolRun
from otel_replay._instrumentors.common.tool_steps import describe, describe_with, is_step

# The console, tracing, and the count of tokens that the flow under every agent keeps.
_OWN_LISTENERS = ("crewai.events.", "crewai.telemetry.", "crewai.flow.")


def install(module: Any, patch: Patcher) -> None:
    """Patch the modules that `crewai.crew` has imported."""
    _install_tools(patch)
    _install_bus(patch)
    _install_housekeeping(patch)


def _install_tools(patch: Patcher) -> None:
    """Native function calling uses a tool's `run`, and the text protocol a structured tool's `invoke`."""
    tools = sys.modules["crewai.tools.base_tool"]
    structured = sys.modules["crewai.tools.structured_tool"].CrewStructuredTool
    require(tools.BaseTool, "_run", "_validate_kwargs", "_claim_usage")
    require(structured, "_original_tool", "_parse_args", "_increment_usage_count")
    require(structured, "has_reached_max_usage_count")
    require(sys.modules["crewai.llms.base_llm"], "BaseLLM._token_usage")
    require_parameters(structured.invoke, "input")
    require_parameters(structured.ainvoke, "input")
    native, text = _Calls(_native_arguments, _count_native), _Calls(_text_arguments, _count_text)
    for cls in (tools.BaseTool, tools.Tool):
        patch.wrap(cls, "run", native.run)
        patch.wrap(cls, "arun", native.arun)
    patch.wrap(structured, "invoke", text.run)
    patch.wrap(structured, "ainvoke", text.arun)


@dataclass(frozen=True)
class _Calls:
    """The wrappers for one way of calling a tool."""

    arguments: Callable[[Any, Any], dict[str, Any]]  # names what `args` and `kwargs` hold
    count: Callable[[Any, Any, Any], None]  # counts a call towards the tool's `max_usage_count`

    def run(self, wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        def body() -> Any:
            with _storing_events(step.body):
                return wrapped(*args, **kwargs)

        if not is_step(tool):
            return wrapped(*args, **kwargs)
        with self._counted_step(tool, args, kwargs) as step:
            return step.run(body)

    async def arun(self, wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        async def body() -> Any:
            with _storing_events(step.body):
                return await wrapped(*args, **kwargs)

        if not is_step(tool):
            return await wrapped(*args, **kwargs)
        with self._counted_step(tool, args, kwargs) as step:
            return await step.arun(body)

    @contextmanager
    def _counted_step(self, tool: Any, args: Any, kwargs: Any) -> Iterator[ToolRun]:
        """Give the call's step. If a replay skips it, the call still counts as a use of the tool."""
        step = describe_with(self._describe, tool, args, kwargs)
        try:
            yield step
        finally:
            if step.skipped:
                with suppress(ValueError):  # a call with invalid arguments does not count
                    self.count(tool, args, kwargs)

    def _describe(self, tool: Any, args: Any, kwargs: Any) -> ToolRun:
        original = getattr(tool, "_original_tool", None) or tool  # a structured tool may stand for another
        # The delegation tools hold coworkers, whose tokens count towards the crew's.
        coworkers = getattr(original, "agents", ()) if type(original).__module__.startswith("crewai.") else ()
        shared = {f"{each.role}.tokens": getattr(each.llm, "_token_usage", None) for each in coworkers}
        function = getattr(original, "func", None) or original._run
        handles = {Handle.CREWAI_BUS: sys.modules["crewai.events.event_bus"].crewai_event_bus}
        arguments = self.arguments(args, kwargs)
        return describe(tool.name, arguments, function, tool=tool, shared=shared, handles=handles)


def _native_arguments(args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return kwargs | ({"args": list(args)} if args else {})


def _count_native(tool: Any, args: Any, kwargs: Any) -> None:
    if not args:
        tool._validate_kwargs(kwargs)
    tool._claim_usage()


def _text_arguments(args: Any, kwargs: Any) -> dict[str, Any]:
    given = args[0] if args else kwargs["input"]
    arguments = dict(given) if isinstance(given, dict) else {"input": given}
    arguments.pop("security_context", None)
    return arguments


def _count_text(tool: Any, args: Any, kwargs: Any) -> None:
    tool._parse_args(args[0] if args else kwargs["input"])
    if not tool.has_reached_max_usage_count():
        tool._increment_usage_count()


def _miss(bus: Any, tool: str, events: list[str]) -> None:
    """Mark the replay inexact if the user listens for one of the events that a skipped tool emitted."""
    for event, handlers in (*bus._sync_handlers.items(), *bus._async_handlers.items()):
        modules = (str(getattr(handler, "__module__", "")) for handler in handlers)
        if event.__name__ in events and not all(module.startswith(_OWN_LISTENERS) for module in modules):
            mark_inexact(f"the events of what ran inside {tool} (step into it to get them)")
            return


_MISSED = Effect(Handle.CREWAI_BUS, "missed", _miss)


def _install_bus(patch: Patcher) -> None:
    module = sys.modules["crewai.events.event_bus"]
    require(module.crewai_event_bus, "_sync_handlers", "_async_handlers")
    require_parameters(module.CrewAIEventsBus.emit, "source", "event")
    offer(patch, _MISSED)
    patch.wrap(module.CrewAIEventsBus, "emit", _emit)
    patch.wrap(module.CrewAIEventsBus, "_ensure_executor_initialized", _untracked)
    classify(Role.QUIET, "crewai.events.event_bus", "crewai.events.event_listener", "crewai.events.utils")


def _emit(wrapped: Any, bus: Any, args: Any, kwargs: Any) -> Any:
    """Emit in a task of its own, so that the crew's jobs have the same names whoever listens."""
    for body in _MISSED.owners(bus):
        body.unheard[type(args[1] if len(args) > 1 else kwargs.get("event")).__name__] = None
    scope = current()
    token = enter(scope and scope.child("crewai.event"))
    try:
        return wrapped(*args, **kwargs)
    finally:
        leave(token)


@contextmanager
def _storing_events(body: ToolBody) -> Iterator[None]:
    """Store the kinds of event that a tool's body emits, since a replay that skips it emits none."""
    try:
        yield
    finally:
        if body.unheard:
            with failsafe("the events that a tool emitted"):
                _MISSED.store([body], body.name, sorted(body.unheard))


def _install_housekeeping(patch: Patcher) -> None:
    patch.intercept(sys.modules["crewai.utilities.env"].get_env_context, _announce_environment)
    # Each kickoff keeps a local log for `crewai replay`, which our replay must not overwrite.
    log = sys.modules["crewai.utilities.task_output_storage_handler"]
    patch.wrap(log.KickoffTaskOutputsSQLiteStorage, "_initialize_db", _not_on_replay)
    patch.wrap(log.TaskOutputStorageHandler, "update", _not_on_replay)
    patch.wrap(log.TaskOutputStorageHandler, "reset", _not_on_replay)
    classify(
        Role.TELEMETRY, "crewai_core.telemetry", "crewai_core.version", "crewai.events.listeners.tracing"
    )
    classify(Role.LOOKUP, "crewai_core.paths", "crewai_core.user_data", "crewai_core.settings")
    classify(Role.LOOKUP, "crewai_core.token_manager")


def _announce_environment(original: Any) -> Any:
    """CrewAI emits this event only for the first crew, so it is no part of any run."""
    with untracked():
        return original()


def _untracked(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    with untracked():
        return wrapped(*args, **kwargs)


def _not_on_replay(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    return None if replaying() else _untracked(wrapped, instance, args, kwargs)
