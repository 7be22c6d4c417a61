"""Finds the recorded step that a call repeats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import orjson

from otel_replay._boundary import Call
from otel_replay._boundary.memory.reach import ReachingCall
from otel_replay._data import contexts
from otel_replay._data.difference import json_text, same_json
from otel_replay._redaction import Redactor, has_placeholder
from otel_replay._replay.pairing import Pairing
from otel_replay._wire.bodies import segments
from otel_replay.tape import Step

NO_LEVEL = -1  # holds no step


class CallKey:
    """What a call is matched by. Each costlier form of it is worked out only if the cheaper ones miss."""

    def __init__(self, call: Call, matcher: Matcher) -> None:
        self.call = call
        self._matcher = matcher

    @cached_property
    def labels(self) -> tuple[str, str]:
        """The call's name and target, redacted."""
        redactor = self._matcher.redactor
        self.call.headers = list(self.call.headers)
        redactor.learn_headers(self.call.headers)
        return redactor.text(self.call.name), redactor.text(self.call.target)

    @cached_property
    def body(self) -> bytes:
        """The call's body, redacted as the recording's was: segment by segment, after the headers."""
        _ = self.labels
        return b"".join(map(self._matcher.redact, segments(self.call.body)))

    @cached_property
    def context(self) -> bytes:
        """The call's context, redacted. It is empty if the tape is of a format that has none."""
        if not (self.call.context and self._matcher.has_contexts):
            return b""
        _ = self.labels
        return self._matcher.redact(self.call.context)

    @cached_property
    def canonical(self) -> int:
        return _canonical(self.body)

    def as_step(self, number: int, task: str, site: str) -> Step:
        """Return the call as a step without a result, for a report."""
        call = self.call
        step = Step(number, call.kind, *self.labels, lambda: [self.body], task=task, site=site)
        step.http, step.read_only, step.context = call.http, call.read_only, self.context
        return step


class Matcher:
    """Hands out each recorded step once.

    A level is the number of the tool whose body made a step, or 0 for the run's own code.
    """

    def __init__(self, steps: list[Step], redactor: Redactor, tape_format: int) -> None:
        self.has_contexts = tape_format > 1
        self.redactor = redactor
        self.used: defaultdict[int, list[Step]] = defaultdict(list)
        self._by_level: defaultdict[int, dict[int, Step]] = defaultdict(dict)
        self._by_task: defaultdict[str, dict[int, Step]] = defaultdict(dict)
        for step in steps:
            self._by_level[step.parent][step.number] = self._by_task[step.task][step.number] = step
        self._pairing = Pairing(steps)
        self._canonical: dict[int, tuple[int, bool]] = {}
        self._redacted: dict[bytes, bytes] = {}
        self._last_read: tuple[int, bytes] = (0, b"")

    def unused(self, task: str, level: int = NO_LEVEL) -> Iterator[Step]:
        """Yield the task's unused steps and then the others of that level, each in recorded order."""
        yield from self._by_task[task].values()
        yield from (step for step in self._by_level[level].values() if step.task != task)

    def left(self) -> list[Step]:
        """Return every step that is still unused, in recorded order."""
        steps = [step for level in self._by_level.values() for step in level.values()]
        return sorted(steps, key=lambda step: step.number)

    def use(self, step: Step) -> None:
        del self._by_level[step.parent][step.number], self._by_task[step.task][step.number]
        self.used[step.parent].append(step)

    def body(self, step: Step) -> bytes:
        last = self._last_read
        if last[0] != step.number:
            last = self._last_read = step.number, step.body
        return last[1]

    def redact(self, segment: bytes) -> bytes:
        # A history is resent on every turn, and the recording redacted each message only once.
        if (known := self._redacted.get(segment)) is None:
            known = self._redacted[segment] = self.redactor.data(segment)
        return known

    def find(self, request: CallKey, task: str, level: int) -> Step | None:
        """Return the first unused step that equals the call. What has moved is then paired for good."""
        step = self._find(request, task, level)
        if step and step.context:
            self._pairing.settle(step, self._context(step, request))
        return step

    def _find(self, request: CallKey, task: str, level: int) -> Step | None:
        """Look for the step, trying the cheapest comparisons first."""
        call = request.call
        first = next(self.unused(task, level), None)
        same = first and (first.kind, first.name, first.target) == (call.kind, call.name, call.target)
        if first and same and self.body(first) == call.body and self._same_context(first, request):
            return first
        alike = [step for step in self.unused(task, level) if step.kind == call.kind]
        for step in alike:
            named = (step.name, step.target) == request.labels
            if named and self._equal(step, request) and self._same_context(step, request):
                return step
        for step in alike:
            if self._equal_but_for_secrets(step, request) and self._same_context(step, request):
                return step
        # The recorder failed on this one and withheld even its key.
        return next((s for s in alike[:1] if s.ending == "lacking" and not s.name), None)

    def _context(self, step: Step, request: CallKey) -> bytes:
        """Return the call's context, which needs no redacting if it is that of the step."""
        return step.context if step.context == request.call.context else request.context

    def _same_context(self, step: Step, request: CallKey) -> bool:
        context, pairing = self._context(step, request), self._pairing
        if type(request.call) is ReachingCall and pairing.is_a_twins(step, request.call.marks):
            return False
        if step.ending == "lacking" or not (step.context or context) or pairing.is_settled(step, context):
            return True
        found = contexts.conflicts(pairing.fields(step.context), pairing.fields(context), self._same_secret)
        return not any(found) and pairing.allows(step, context)

    def _same_secret(self, recorded: Any, now: Any) -> bool:
        return self.redactor.same_but_for_secrets(json_text(recorded).encode(), json_text(now).encode())

    def _equal(self, step: Step, request: CallKey) -> bool:
        if step.partial:
            return request.body.startswith(step.body) or request.call.body.startswith(step.body)
        return self._facts(step)[0] == request.canonical and same_json(self.body(step), request.body)

    def _equal_but_for_secrets(self, step: Step, request: CallKey) -> bool:
        """Tell whether the two are equal once a placeholder may stand for any one word."""
        recorded = f"{step.name} {step.target}".encode(errors="replace")
        now = " ".join(request.labels).encode(errors="replace")
        same = self.redactor.same_but_for_secrets
        if recorded != now and not same(recorded, now):
            return False
        if self._equal(step, request):
            return True
        return (self._facts(step)[1] or has_placeholder(request.body)) and same(step.body, request.body)

    def _facts(self, step: Step) -> tuple[int, bool]:
        """Return the canonical hash of a step's body, and whether the body holds a placeholder."""
        if step.number not in self._canonical:
            body = self.body(step)
            self._canonical[step.number] = _canonical(body), has_placeholder(body)
        return self._canonical[step.number]


def _canonical(body: bytes) -> int:
    """Return a hash that is equal for bodies that are `same_json`, and quickly rules out most others."""
    try:
        return hash(orjson.dumps(orjson.loads(body), option=orjson.OPT_SORT_KEYS))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return hash(body)
