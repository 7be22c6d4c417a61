"""CrewAI's tools, as native function calling and as the text protocol call them."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from otel_replay.boundary import QUIET, TELEMETRY, Patcher, classify
from otel_replay_instrumentors._tools import ToolRun, describe, is_step


def install(module: Any, patch: Patcher) -> None:
    def run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool):
            return wrapped(*args, **kwargs)
        with _Use(tool, args, kwargs) as step:
            return step.run(wrapped, *args, **kwargs)

    async def arun(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
        if not is_step(tool):
            return await wrapped(*args, **kwargs)
        with _Use(tool, args, kwargs) as step:
            return await step.arun(wrapped, *args, **kwargs)

    for cls in (module.BaseTool, module.Tool):
        patch.wrap(cls, "run", run)
        patch.wrap(cls, "arun", arun)
    structured = sys.modules["crewai.tools.structured_tool"].CrewStructuredTool
    patch.wrap(structured, "invoke", run)
    patch.wrap(structured, "ainvoke", arun)
    classify(TELEMETRY, "crewai_core.telemetry", "crewai_core.version", "crewai.events.listeners.tracing")
    classify(QUIET, "crewai.events.utils.console_formatter", "crewai_core.lock_store", "portalocker")


class _Use:
    """A tool's step. If that is skipped, the call still counts towards `max_usage_count`."""

    def __init__(self, tool: Any, args: Any, kwargs: Any) -> None:
        self.tool = tool
        self.structured = not hasattr(tool, "_claim_usage")
        if self.structured:
            self.given = args[0] if args else kwargs["input"]
            arguments = dict(self.given) if isinstance(self.given, dict) else {"input": self.given}
            arguments.pop("security_context", None)
        else:
            self.given = None if args else kwargs
            arguments = kwargs | ({"args": list(args)} if args else {})
        original = getattr(tool, "_original_tool", None) or tool
        # A coworker's tokens count towards the crew's.
        coworkers = getattr(original, "agents", ()) if type(original).__module__.startswith("crewai.") else ()
        shared = {f"{each.role}.tokens": getattr(each.llm, "_token_usage", None) for each in coworkers}
        function = getattr(original, "func", None) or original._run
        self.step = describe(tool.name, arguments, function, tool=tool, shared=shared)

    def __enter__(self) -> ToolRun:
        return self.step

    def __exit__(self, *exc_info: object) -> None:
        if self.step.ran:
            return
        with suppress(ValueError):  # a call with invalid arguments does not count
            if self.structured:
                self.tool._parse_args(self.given)
                if not self.tool.has_reached_max_usage_count():
                    self.tool._increment_usage_count()
            else:
                if self.given is not None:
                    self.tool._validate_kwargs(self.given)
                self.tool._claim_usage()
