"""Pairs what has moved since the recording, such as a server or a folder, with what it was then."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from otel_replay._data import contexts, places
from otel_replay._data.contexts import Field, Fields
from otel_replay._data.difference import differences, json_text
from otel_replay._redaction import has_placeholder
from otel_replay.tape import Step

_MOST_DIFFERENCES = 1000

_Family = tuple[str, str, str]  # a step's kind, a model's name, and the field's name


class _Pair(NamedTuple):
    """The two values of one field, as JSON text and as they are."""

    family: _Family
    old: str
    new: str
    recorded: Field
    now: Field


class Pairing:
    """Keeps the recorded and present values of each movable field one to one, for the whole replay.

    A present value pairs only with a recorded one that is as close to it as any that is still free.
    So one that is on the tape pairs with itself, and two that have changed places are told apart.
    """

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._fields: dict[bytes, Fields] = {}
        self._was: defaultdict[_Family, dict[str, str]] = defaultdict(dict)  # by the present value
        self._taken: defaultdict[_Family, set[str]] = defaultdict(set)
        self._settled: set[tuple[str, str, bytes, bytes]] = set()  # contexts whose values are all paired

    def fields(self, context: bytes) -> Fields:
        """Return the fields of a context, which is parsed only once."""
        if context not in self._fields:
            self._fields[context] = contexts.loads(context)
        return self._fields[context]

    def is_settled(self, step: Step, context: bytes) -> bool:
        """Tell whether an earlier call with this context was given a step with the context of `step`."""
        return (step.kind, step.name, step.context, context) in self._settled

    def allows(self, step: Step, context: bytes) -> bool:
        """Tell whether the movable fields of a call's `context` can be paired with those of `step`."""
        return all(map(self._allows, self._pairs(step, context)))

    def is_a_twins(self, step: Step, marks: frozenset[int]) -> bool:
        """Tell whether a call with these marks is on another object than `step`, which the tape knows too."""
        if not self._marks:
            return False
        own = contexts.marks_in(self.fields(step.context))
        return not marks.isdisjoint(self._marks.get(self._twins(step), set()) - own)

    def _twins(self, step: Step) -> tuple[str, str]:
        """Return what the steps of twins have in common."""
        fields = self.fields(step.context).items()
        return step.name, json_text(
            {name: each.value for name, each in fields if each.mark != contexts.ASIDE}
        )

    @cached_property
    def _marks(self) -> dict[tuple[str, str], set[int]]:
        """Every mark that the tape has for each set of twins."""
        found: dict[tuple[str, str], set[int]] = {}
        for step in self._steps:
            if step.kind == "tool" and (marks := contexts.marks_in(self.fields(step.context))):
                found.setdefault(self._twins(step), set()).update(marks)
        return found

    def settle(self, step: Step, context: bytes) -> None:
        """Pair the values for good, since a call with that `context` is given `step`."""
        if not self.is_settled(step, context):
            self._settled.add((step.kind, step.name, step.context, context))
            for pair in self._pairs(step, context):
                self._was[pair.family][pair.new] = pair.old
                self._taken[pair.family].add(pair.old)

    def _pairs(self, step: Step, context: bytes) -> Iterator[_Pair]:
        for name, recorded, now in contexts.movable(self.fields(step.context), self.fields(context)):
            old, new = json_text(recorded.value), json_text(now.value)
            if not (_is_hidden(recorded) or _is_hidden(now)):
                yield _Pair(_family(step, name), old, new, recorded, now)

    def _allows(self, pair: _Pair) -> bool:
        if pair.new in self._was[pair.family]:
            return self._was[pair.family][pair.new] == pair.old
        taken = self._taken[pair.family]
        if pair.old in taken or pair.old == pair.new:
            return pair.old not in taken
        recorded = self._recorded[pair.family]
        if pair.new in recorded:
            return False
        if pair.now.mark != contexts.PATH and not isinstance(pair.now.value, dict | list):
            return True  # two such values are equal or not, and none is closer than another
        distance = _distance(pair.recorded.value, pair.now)
        return all(
            _distance(old, pair.now) >= distance for text, old in recorded.items() if text not in taken
        )

    @cached_property
    def _recorded(self) -> defaultdict[_Family, dict[str, Any]]:
        """Every value that the tape has for each field, by its JSON text."""
        values: defaultdict[_Family, dict[str, Any]] = defaultdict(dict)
        for step in self._steps:
            for name, field in self.fields(step.context).items():
                values[_family(step, name)][json_text(field.value)] = field.value
        return values


def _family(step: Step, name: str) -> _Family:
    # One gateway may serve the models that another machine reaches at their own providers.
    return step.kind, step.name if step.kind == "model" else "", name


def _is_hidden(field: Field) -> bool:
    """Tell whether a value is text that has been redacted, so that it may stand for several."""
    return isinstance(field.value, str) and has_placeholder(field.value.encode())


def _distance(recorded: Any, now: Field) -> int:
    """Return how unlike two values are. Only the order of the results means anything."""
    if now.mark != contexts.PATH:
        return len(differences(recorded, now.value, _MOST_DIFFERENCES))
    if isinstance(recorded, str) and isinstance(now.value, str) and places.may_be_same(recorded, now.value):
        return -places.shared_ending(recorded, now.value)
    return 1
