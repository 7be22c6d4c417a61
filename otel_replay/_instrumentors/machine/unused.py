"""Keeps off the tape the entries of a `.env` that a program is handed all at once, and has no use for.

Reads from a plain dict can't be seen, so an entry counts as used if the user's source names it.
"""

from __future__ import annotations

import re
import sys
from functools import lru_cache

from otel_replay._boundary import current, untracked
from otel_replay._instrumentors.machine import earlier, variables
from otel_replay._instrumentors.machine.facts import Value

_ALL_AT_ONCE = re.compile(r"dotenv_values\(.*\)\.(?:items|values)\(|\.model_extra\b")
_RESULT = re.compile(r"(?m)^[ \t]*+(?:self\.)?(\w++)[^=\n]*+=.*dotenv_values\(")
_START = re.compile(r"""\b(\w+_)(?:\{|%S|["'] ?\+)""")
_END = re.compile(r"""(?:\}|%S|\+ ?["'])(_\w+)""")
_MOST_HELD = 2000

_held: dict[tuple[str, str], Value] = {}  # by name and holder, until a module that names it is imported


def look_up(name: str, here: Value, reader: str, holder: str) -> Value:
    """Do as `variables.look_up` does, if the entry is used or is on the tape."""
    session = variables.replay_with_variables(current())
    is_recorded = session and variables.key_of(name, holder) in variables.facts.recorded(session)
    if is_recorded or _is_used(name):
        return variables.look_up(name, here, reader, holder=holder)
    note(name, here, holder)
    return session.surroundings.env.get(name, here) if session else here


def note(name: str, value: Value, holder: str) -> None:
    """Do as `variables.note` does, once the entry is used. Its secrets are removed from all else at once."""
    if len(_held) < _MOST_HELD:
        variables.storable(name, value)
        _held[name, holder] = value
        variables.facts.catch_up = _release


def forget() -> None:
    """Drop the entries that are held back."""
    _held.clear()


def _release() -> None:
    for name, holder in list(_held):
        if _is_used(name):
            variables.note(name, _held.pop((name, holder), None), holder)


def _is_used(name: str) -> bool:
    return _is_named(name.upper(), len(sys.modules))


@lru_cache(maxsize=_MOST_HELD)
def _is_named(name: str, modules: int) -> bool:
    """Tell whether the source has the name, or an end of it as in f"{tenant}_URL"."""
    words = _words(modules)
    if words is None or name in words or not name.isidentifier():
        return True
    cuts = (at for at, character in enumerate(name) if character == "_")
    return any(f"{name[: at + 1]}*" in words or f"*{name[at:]}" in words for at in cuts)


@lru_cache(maxsize=1)
def _words(_modules: int) -> frozenset[str] | None:
    """Return the words of the user's source, in capitals, or None if it may use every entry.

    A `*` stands for the part of a name that the program computes.
    """
    with untracked():
        text = "\n".join(earlier.sources())
    results = "|".join(_RESULT.findall(text)) if "dotenv_values(" in text else ""
    if not text.strip() or _ALL_AT_ONCE.search(text):
        return None
    if results and re.search(rf"\b(?:{results})\.(?:items|values)\(", text):
        return None
    text = text.upper()
    ends = [f"{start}*" for start in _START.findall(text)] + [f"*{end}" for end in _END.findall(text)]
    return frozenset(re.findall(r"\w+", text) + ends)
