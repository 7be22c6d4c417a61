"""Guesses whether a difference comes from a source that was never recorded, and says how to record it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from otel_replay._data.difference import ABSENT, Difference, common_prefix
from otel_replay._data.text import line
from otel_replay._redaction import has_placeholder
from otel_replay.tape import Note, Tape

_RECORD_AGAIN = "record again, which runs the program for real."
_RECORD_IT = f"Read it in a function marked @otel_replay.tool, and {_RECORD_AGAIN}"
_LONGEST = 4000  # of the text that is looked at, on either side of where the difference starts
_DIGEST = r"\b[0-9a-f]{40,128}\b"
_WORD = re.compile(r"\w+")

# In order: a temporary path often holds an id, and an id may be all digits.
_LOOKS = {
    "address": r"\b0x[0-9a-f]{8,16}\b",
    "path": r"(?<![\w:/.])(?:/(?:tmp|var|private|home|Users|root|app|srv|opt|mnt|run)/|[A-Z]:\\)[^\s\"']+",
    "time": r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*)?|\b\d\d?:\d\d:\d\d[\d.]*"
    r"|\b1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b",
    "id": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?<![0-9a-z])(?=\d*[a-f])[0-9a-f]{8,}\b",
}
# Those of `token_hex` and `token_urlsafe`, and the kinds of character that two of them have between them.
_TOKENS = {r"[0-9a-fA-F]{6,}": (r"\d", "[a-fA-F]"), r"[\w-]{8,}": (r"\d", "[a-z][A-Z]")}
_ADVICE = {
    "address": "This looks like an object's address. Give its class a __repr__, or leave it out.",
    "path": f"This looks like a path that changes from run to run. {_RECORD_IT}",
    "time": "This looks like a time that was not recorded: one read natively, or before instrument(). "
    + _RECORD_IT,
    "id": "This looks like an id that was not recorded: one made before instrument(), or by `secrets`, whose "
    "values are keys. Make it with uuid.uuid4() or in a function marked @otel_replay.tool, and "
    + _RECORD_AGAIN,
}


def hint(tape: Tape, request: Any, difference: Difference) -> str:
    """Return advice on `difference`, a field of the parsed `request`, or nothing if it looks meant."""
    if unmarked := _unmarked_tool(tape, request, difference.keys):
        return unmarked
    if difference.recorded is ABSENT or difference.now is ABSENT:
        return ""
    recorded, now = difference.texts()
    at = common_prefix(recorded, now)
    start = max(0, at - _LONGEST)
    recorded, now, at = recorded[start : at + _LONGEST], now[start : at + _LONGEST], at - start
    if _around(r"\d+", now, at) == str(os.getpid()):
        return f"This is the process id, read in a way that is not recorded. {_RECORD_IT}"
    if _reordered(recorded, now) or _shuffled(request, difference):
        return "The same items come in another order, as those of a set or a folder do. Sort them" + (
            f", or set PYTHONHASHSEED={line(tape.hash_seed, 12)}." if _other_seed(tape) else "."
        )
    presented = tape.notes.get(Note.REQUEST, b"")
    if _around(_DIGEST, recorded, at) and _around(_DIGEST, now, at) and has_placeholder(presented):
        return (
            "This looks like a digest of the request's credential, which was redacted. If so, give that "
            "header to otel_replay.web.resend(player, app, headers=...)."
        )
    for look, pattern in _LOOKS.items():
        if _around(pattern, recorded, at) and _around(pattern, now, at):
            return _ADVICE[look]
    return _ADVICE["id"] if _are_tokens(recorded, now, at) else ""


def _are_tokens(recorded: str, now: str, at: int) -> bool:
    """Whether both look like short output of `secrets`. One may be all digits or all letters by chance."""
    for pattern, kinds in _TOKENS.items():
        old, new = _around(pattern, recorded, at), _around(pattern, now, at)
        differing = sum(a != b for a, b in zip(old, new, strict=False))
        if len(old) == len(new) and differing > 3 and all(re.search(kind, old + new) for kind in kinds):
            return True
    return False


def _around(pattern: str, text: str, at: int) -> str:
    return next((m[0] for m in re.finditer(pattern, text) if m.start() <= at <= m.end()), "")


def _reordered(recorded: str, now: str) -> bool:
    old, new = _WORD.findall(recorded), _WORD.findall(now)
    return old != new and sorted(old) == sorted(new)


def _shuffled(request: Any, difference: Difference) -> bool:
    """Whether a list that holds the field has both values, as when its items changed places."""
    for depth, (holder, _) in enumerate(_holders(request, difference.keys)):
        if (
            isinstance(holder, list)
            and isinstance(difference.recorded, str)
            and depth + 3 >= len(difference.keys)
        ):
            rest = difference.keys[depth + 1 :]
            if rest[-1:] not in (("role",), ("type",)) and any(
                _follow(item, rest) == difference.recorded for item in holder
            ):
                return True
    return False


def _other_seed(tape: Tape) -> bool:
    return tape.hash_seed.isdigit() and tape.hash_seed != os.environ.get("PYTHONHASHSEED")


def _holders(node: Any, keys: tuple[str | int, ...]) -> Iterator[tuple[Any, str | int]]:
    for key in keys:
        yield node, key
        node = _follow(node, (key,))


def _follow(node: Any, keys: tuple[str | int, ...]) -> Any:
    try:
        for key in keys:
            node = node[key]
    except (LookupError, TypeError):
        return ABSENT
    return node


def _unmarked_tool(tape: Tape, request: Any, keys: tuple[str | int, ...]) -> str:
    """Return advice if the field lies in the result of a tool that the tape has no step for.

    It knows the message formats of OpenAI, Anthropic, Gemini and Bedrock.
    """
    for holder, key in _holders(request, keys):
        if key in ("functionResponse", "toolResult"):
            holder = _follow(holder, (key,))
        elif not _is_tool_result(holder):
            continue
        name = _tool_name(request, holder) if isinstance(holder, dict) else ""
        tools = {step.name for step in tape if step.kind == "tool"}
        if name in tools or (tools and not name):
            return ""
        return (
            f"This is the output of {line(name, 60) or 'a tool'}, which the tape has no step for. "
            f"If it is not marked with @otel_replay.tool, it ran again: mark it, and {_RECORD_AGAIN}"
        )
    return ""


def _is_tool_result(node: Any) -> bool:
    role, kind = _follow(node, ("role",)), _follow(node, ("type",))
    return role in ("tool", "function") or kind in ("tool_result", "function_call_output")


def _tool_name(request: Any, result: dict[str, Any]) -> str:
    """Return the name of the tool that gave `result`, found if need be by the id of its call."""
    if isinstance(name := result.get("name"), str):
        return name
    ids = [result[key] for key in ("tool_call_id", "tool_use_id", "call_id", "toolUseId") if key in result]
    waiting = [request]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict):
            if any(node.get(key, ABSENT) in ids for key in ("id", "call_id", "toolUseId")):
                name = node.get("name") or _follow(node, ("function", "name"))
                if isinstance(name, str):
                    return name
            waiting += node.values()
    return ""
