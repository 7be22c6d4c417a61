"""CrewAI's tools, as native function calling and as the text protocol call them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from otel_replay._boundary import Patcher, Role, classify, current, enter, leave, replaying, untracked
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

# The console, tracing, and the count of tokens that the flow under every agent keeps.
_OWN_LISTENERS = ("crewai.events.", "crewai.telemetry.", "crewai.flow.")


def install(module: Any, patch: Patcher) -> None:
    _install_tools(sys.modules["crewai.tools.base_tool"], patch)
    _install_housekeeping(patch)


def _install_tools(module: Any, patch: Patcher) -> None:
    def run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool):
            return wrapped(*args, **kwargs)
        with _use(tool, args, kwargs) as step:

            def body() -> Any:
                with _noting_events(step):
                    return wrapped(*args, **kwargs)

            return step.run(body)

    async def arun(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool):
            return await wrapped(*args, **kwargs)
        with _use(tool, args, kwargs) as step:

            async def body() -> Any:
                with _noting_events(step):
                    return await wrapped(*args, **kwargs)

            return await step.arun(body)

    for cls in (module.BaseTool, module.Tool):
        patch.wrap(cls, "run", run)
        patch.wrap(cls, "arun", arun)
    structured = sys.modules["crewai.tools.structured_tool"].CrewStructuredTool
    patch.wrap(structured, "invoke", run)
    patch.wrap(structured, "ainvoke", arun)
    repeat("Bus.missed", _miss)


def _install_housekeeping(patch: Patcher) -> None:
    bus = sys.modules["crewai.events.event_bus"].CrewAIEventsBus
    patch.wrap(bus, "emit", _emit)
    patch.wrap(bus, "_ensure_executor_initialized", _for_the_process)
    patch.intercept(sys.modules["crewai.utilities.env"].get_env_context, _announce_once)
    # Each kickoff keeps a local log for `crewai replay`, which ours must not overwrite.
    log = sys.modules["crewai.utilities.task_output_storage_handler"]
    patch.wrap(log.KickoffTaskOutputsSQLiteStorage, "_initialize_db", _not_on_replay)
    patch.wrap(log.TaskOutputStorageHandler, "update", _not_on_replay)
    patch.wrap(log.TaskOutputStorageHandler, "reset", _not_on_replay)
    classify(
        Role.TELEMETRY, "crewai_core.telemetry", "crewai_core.version", "crewai.events.listeners.tracing"
    )
    classify(Role.QUIET, "crewai.events.event_bus", "crewai.events.event_listener", "crewai.events.utils")
    classify(Role.LOOKUP, "crewai_core.paths", "crewai_core.user_data", "crewai_core.settings")
    classify(Role.LOOKUP, "crewai_core.token_manager")


def _emit(wrapped: Any, bus: Any, args: Any, kwargs: Any) -> Any:
    """Whether an event starts a job depends on who listens, which must not rename the crew's own jobs."""
    for run in owners("Bus.missed", bus):
        run.handles["Events"].add(type(args[1] if len(args) > 1 else kwargs.get("event")).__name__)
    scope = current()
    token = enter(scope and scope.child("crewai.event"))
    try:
        return wrapped(*args, **kwargs)
    finally:
        leave(token)


@contextmanager
def _noting_events(step: ToolRun) -> Iterator[None]:
    """Keeps the kinds of event that a tool's body emits, since a replay that skips it emits none."""
    try:
        yield
    finally:
        if events := step.handles.get("Events"):
            with effect([step], "Bus.missed", step.call.name, sorted(events)):
                pass


def _miss(bus: Any, tool: str, events: list[str]) -> None:
    for event, handlers in (*bus._sync_handlers.items(), *bus._async_handlers.items()):
        modules = (str(getattr(handler, "__module__", "")) for handler in handlers)
        if event.__name__ in events and not all(module.startswith(_OWN_LISTENERS) for module in modules):
            return mark_inexact(f"the events of what ran inside {tool} (step into it to get them)")


def _for_the_process(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    with untracked():
        return wrapped(*args, **kwargs)


def _announce_once(original: Any) -> None:
    _for_the_process(original, None, (), {})


def _not_on_replay(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    return None if replaying() else _for_the_process(wrapped, instance, args, kwargs)


@contextmanager
def _use(tool: Any, args: Any, kwargs: Any) -> Iterator[ToolRun]:
    """A tool's step. If that is skipped, the call still counts towards `max_usage_count`."""
    step = _describe(tool, args, kwargs)
    try:
        yield step
    finally:
        if not step.ran:
            with suppress(ValueError):  # a call with invalid arguments does not count
                _count(tool, args, kwargs)


@failsafe
def _describe(tool: Any, args: Any, kwargs: Any) -> ToolRun:
    if hasattr(tool, "_parse_args"):
        given = args[0] if args else kwargs["input"]
        arguments = dict(given) if isinstance(given, dict) else {"input": given}
        arguments.pop("security_context", None)
    else:
        arguments = kwargs | ({"args": list(args)} if args else {})
    original = getattr(tool, "_original_tool", None) or tool
    # A coworker's tokens count towards the crew's.
    coworkers = getattr(original, "agents", ()) if type(original).__module__.startswith("crewai.") else ()
    shared = {f"{each.role}.tokens": getattr(each.llm, "_token_usage", None) for each in coworkers}
    function = getattr(original, "func", None) or original._run
    handles = {"Bus": sys.modules["crewai.events.event_bus"].crewai_event_bus, "Events": set()}
    return describe(tool.name, arguments, function, tool=tool, shared=shared, handles=handles)


def _count(tool: Any, args: Any, kwargs: Any) -> None:
    if hasattr(tool, "_parse_args"):
        tool._parse_args(args[0] if args else kwargs["input"])
        if not tool.has_reached_max_usage_count():
            tool._increment_usage_count()
    else:
        if not args:
            tool._validate_kwargs(kwargs)
        tool._claim_usage()
