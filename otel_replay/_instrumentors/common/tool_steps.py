"""Describes a call of a framework's tool as a step, which `tool_runs` then runs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any, ParamSpec

from otel_replay._boundary import Call, OpenStep, begin, current, fault, tool_call
from otel_replay._boundary.memory.reach import begin_tool
from otel_replay._codec.classes import is_users
from otel_replay._instrumentors.common.tool_effects import Handle, is_innermost
from otel_replay._instrumentors.common.tool_runs import ToolRun

P = ParamSpec("P")


def is_step(tool: object) -> bool:
    """Whether a call of `tool` is a step: it is in a run, and not passed on by another of its methods."""
    return current() is not None and not is_innermost(tool)


def describe(
    name: str,
    arguments: dict[str, Any],
    function: object,
    *,
    tool: object = None,
    read_only: bool = False,
    shared: dict[str, Any] | None = None,
    handles: dict[Handle, Any] | None = None,
) -> ToolRun:
    """Prepare the step for one call of `tool`, whose key is `name` and `arguments`.

    `function` is the user's code. If it is marked with `@otel_replay.tool`, this step takes the mark's
    options and replaces the mark's own step. `shared` is what the framework lends to the tool. Like
    the tool's `self`, it tells whom the call is for, and a replay restores the tool's changes to it.
    """
    marker = getattr(function, "otel_replay_tool", None)
    if marker is not None:
        read_only = read_only or marker.read_only
        if marker.name not in (getattr(function, "__name__", ""), getattr(function, "__qualname__", "")):
            name = marker.name
    call = tool_call(name, arguments, read_only)
    call.arguments, lent = dict(arguments), {}
    for label, value in (shared or {}).items():
        members = value if isinstance(value, Collection) else getattr(value, "__dict__", None)
        if type(members) is dict:
            lent[label] = members
            call.arguments |= {f"{label}.{key}": member for key, member in members.copy().items()}
        else:
            call.arguments[label] = value

    def start(call: Call) -> OpenStep:
        scope = current()
        receiver = tool if function is None and is_users(type(tool)) else None
        return begin_tool(call, scope, function, receiver, shared) if scope else begin(call)

    return ToolRun(call, tool, handles, lent, nullcontext if marker is None else marker.described, start)


def describe_with(describer: Callable[P, ToolRun], /, *args: P.args, **kwargs: P.kwargs) -> ToolRun:
    """Call `describer`. If that fails, the call is a step named "unknown", so a replay does not run it."""
    what = "a tool's name and arguments"
    try:
        return describer(*args, **kwargs)
    except Exception as error:
        # A replay is likely to fail here as its recording did, and the tape has the step's result.
        if (scope := current()) and scope.session.replaying:
            scope.session.mark_inexact(f"{what} could not be read ({type(error).__name__})")
        else:
            fault(error, what)
    return ToolRun(tool_call("unknown", {}))
