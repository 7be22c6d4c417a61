"""The arguments with which a replay calls the decorated function that made its run."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from otel_replay import _codec as codec
from otel_replay._redaction import placeholders
from otel_replay.errors import UsageError
from otel_replay.tape import Note, Tape

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def recorded_arguments(
    tape: Tape, function: Callable[..., Any], overrides: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], list[str]]:
    """Return the arguments to call `function` with: the overrides, and the tape's for the rest.

    Last come the names of those that hold a placeholder.
    """
    stored = tape.notes.get(Note.ARGUMENTS, b"{}")
    recorded = codec.loads(stored, partial=True)
    signature = inspect.signature(function)
    given = {**recorded, **overrides} if isinstance(recorded, dict) else overrides
    bound, redacted = signature.bind_partial(), []
    for name, parameter in signature.parameters.items():
        unstorable: list[str] = []
        is_taped = name in given and name not in overrides
        if is_taped and placeholders(codec.dumps(given[name], unstorable)) and not unstorable:
            redacted.append(name)
        if name in given and not unstorable:
            bound.arguments[name] = given[name]
        elif parameter.default is parameter.empty and parameter.kind not in _VARIADIC:
            raise UsageError(
                f"The tape has no value for the argument {name!r}: it could not be stored, or the run "
                f"was not recorded by decorating this function. Pass it: run(function, {name}=...)."
            )
    if extra := overrides.keys() - signature.parameters.keys():
        raise UsageError(f"The function has no argument {extra.pop()!r}.")
    return bound.args, bound.kwargs, redacted
