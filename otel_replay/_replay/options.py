"""How closely a replay follows its tape, and what it may run for real."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import orjson

from otel_replay import _codec as codec
from otel_replay._boundary import Call, outcomes
from otel_replay._data import http
from otel_replay._data.modes import Effect, Match
from otel_replay._data.surroundings import Files, Surroundings
from otel_replay.errors import UsageError
from otel_replay.tape import Step, Tape

Names = str | Iterable[str]


class Options:
    """The arguments of `Player`, checked against the tape. A wrong one raises `UsageError`."""

    def __init__(
        self,
        tape: Tape,
        match: str,
        fork_at: int | None,
        live: Names,
        step_into: Names,
        allow: Names,
        replace: Mapping[int, Any] | None,
        surroundings: Surroundings,
    ) -> None:
        self.surroundings = surroundings
        if match not in list(Match):
            raise UsageError(f'match must be "strict", "loose" or "ordered", not {match!r}.')
        last = tape.steps[-1].number if tape.steps else 0
        if fork_at is not None and (type(fork_at) is not int or not 1 <= fork_at <= last + 1):
            raise UsageError(f"There is no step {fork_at!r} to fork at: this tape's last is {last}.")
        self.match = Match(match)
        self.live, self.step_into = _names(live), _names(step_into)
        self.allow = frozenset(map(_effect, _names(allow)))
        for pattern in self.step_into:
            if not any(step.kind == "tool" and _matches(step.name, [pattern]) for step in tape):
                raise UsageError(f"There is no tool {pattern!r} to step into on this tape.")
        self.replaced = {number: _replaced(tape, number, value) for number, value in (replace or {}).items()}
        self._entered = _tools_around(tape, [*self.replaced, fork_at or 0]) - self.replaced.keys()
        if self.replaced and fork_at is None and self.match is Match.STRICT:
            fork_at = min(self.replaced) + 1  # what follows another result is bound to differ
        self.fork_at = fork_at
        self.strict = self.match is Match.STRICT and fork_at is None
        self.may_go_live = self.match is Match.LOOSE or fork_at is not None
        if self.live and not self.may_go_live:
            raise UsageError("live takes effect only with match loose or a fork. Add one, or leave it out.")

    def permits(self, call: Call) -> bool:
        """Tell whether `call` may run for real, in a replay that may go live."""
        return only_asks(call) or _matches(call.name, self.live)

    def steps_into(self, step: Step) -> bool:
        """Tell whether the tool's body runs: it was named, or holds a step to fork at or to replace."""
        return step.kind == "tool" and (step.number in self._entered or _matches(step.name, self.step_into))


def only_asks(call: Call) -> bool:
    """Tell whether a call is known to have no side effect."""
    return call.read_only or (call.kind == "model" and not http.lets_provider_act(call.body))


def surroundings(
    env: Mapping[str, str] | None, files: str, keep_files: str | os.PathLike[str] | None
) -> Surroundings:
    """Check those arguments of `Player`, and return them as one object."""
    if files not in list(Files):
        raise UsageError(f'files must be "current" or "recorded", not {files!r}.')
    variables = {} if env is None else env
    if not isinstance(variables, Mapping) or not all(
        isinstance(x, str) for x in (*variables, *variables.values())
    ):
        raise UsageError("env must map the names of variables to their values, all as text.")
    if keep_files and os.path.lexists(keep_files) and not _is_empty_folder(keep_files):
        raise UsageError(f"Kept files need a new or empty folder, and {os.fspath(keep_files)!r} is neither.")
    return Surroundings(dict(variables), Files(files), os.path.abspath(keep_files) if keep_files else "")


def _is_empty_folder(path: str | os.PathLike[str]) -> bool:
    try:
        return not os.listdir(path)
    except OSError:
        return False


def _tools_around(tape: Tape, numbers: list[int]) -> set[int]:
    """Return the numbers of the tools that those steps lie in, at any depth."""
    parents = {step.number: step.parent for step in tape}
    found = set()
    for number in numbers:
        while number := parents.get(number, 0):
            found.add(number)
    return found


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _effect(name: str) -> Effect:
    if name not in list(Effect):
        raise UsageError(f"There is no {name!r} to allow. Choose from {', '.join(Effect)}.")
    return Effect(name)


def _matches(name: str, patterns: list[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _replaced(tape: Tape, number: int, value: Any) -> Step:
    """Return the step as it would be with that result, for HTTP that body, or raising that exception."""
    step = tape.step(number)
    if step is None or not (step.http or step.kind == "tool"):
        raise UsageError(
            f"Step {number!r} is no tool, model or HTTP call of this tape, so it can't be replaced."
        )
    if isinstance(value, BaseException):
        return dataclasses.replace(step, parts=[], ending="error", error=outcomes.failure(value))
    if step.http:
        was = http.Head.loads(step.parts[0]).get("content-type") if step.parts else ""
        body = value.encode() if isinstance(value, str) else value
        if not isinstance(body, bytes):
            body, was = orjson.dumps(value), "application/json"
        parts = [http.Head(200, [("content-type", was or "text/plain")], "OK").dumps(), body]
    elif len(step.positions) > len(step.parts) + 1 and step.ending == "done" and isinstance(value, list):
        parts = list(map(codec.dumps, value))  # what a generator yields
    else:
        parts = [codec.dumps(value)]
    return dataclasses.replace(step, parts=parts, ending="done", error=None, changed=b"")
