"""Named facts about a process, such as its variables, as every one of its runs carries them.

A fact that was read once may sit in a module or a cache for good, so each later run's tape has it too.
An input of that kind is a JSON object of facts. Its name is empty for those that held as the run began. For
one that changed during the run, it says who saw the new value, as in "agent:plan 2" for that
function's second look.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress

import orjson

from otel_replay._boundary import Patcher, Scope, Session, outcomes
from otel_replay._boundary.session import before_first_event
from otel_replay._boundary.supplied import lasting
from otel_replay.tape import Input

Value = str | None  # None is a variable that is not set

LONGEST = 32_768  # characters of a value
_LONGEST_KEY = 300
_SHAPE = " shape"  # ends the key of a value that has lost its secrets, or redaction would take the rest too
_MOST_FACTS = 2000
_MOST_UNSET = 500  # names that a program makes up as it goes must leave room for real ones
_MOST_CHANGES = 200  # in one run


class _Run:
    """What one run has seen of one kind of fact."""

    def __init__(self) -> None:
        self.first: dict[str, Value] = {}
        self.latest: dict[str, Value] = {}
        self.looks: Counter[tuple[str, str]] = Counter()  # by key and reader
        self.changed: dict[tuple[str, str], Value] = {}  # by key and reader, if that has seen a change
        self.changes = 0
        self.written: Mapping[str, Value] | None = None  # what went into its first event
        self.added: set[str] = set()  # the keys that went into later ones
        self.recalled: dict[str, Value] = {}  # on replay, the tape's changes that it has come to


class _Runs:
    def __init__(self) -> None:
        self.by_kind: dict[str, _Run] = {}


class _Tapes:
    def __init__(self) -> None:
        self.by_kind: dict[str, dict[str, dict[str, Value]]] = {}


class Facts:
    """The facts of one `kind` that this process has read. Values come here with their secrets hidden."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._known: dict[str, Value] = {}
        self._stored: tuple[object, bytes] = (None, b"")
        self.catch_up: Callable[[], None] = lambda: None  # may note more facts, just before a run takes them

    def install(self, patch: Patcher) -> None:
        """Have every recording carry the facts, until `patch` is undone."""
        patch.listen(before_first_event, self._begin)
        patch.listen(outcomes.before_outputs, self._end)
        patch.on_undo(self._known.clear)

    def knows(self, key: str) -> bool:
        """Tell whether the process has read that fact."""
        return key in self._known

    def note(self, scope: Scope | None, key: str, value: Value, reader: str = "") -> None:
        """Say what the function `reader` was told. `scope` is None outside every run."""
        known = self._known
        if key not in known and len(known) >= (_MOST_UNSET if value is None else _MOST_FACTS):
            return
        if len(key) > _LONGEST_KEY or (value and len(value) > LONGEST):
            return
        known[key] = value
        if scope is None:
            return
        run = self._run(scope.session)
        run.looks[key, reader] += 1
        if key not in run.first:
            run.first[key] = value
            if run.written is not None and run.written.get(key, run) != value:
                run.added.add(key)
                scope.session.keep_input(scope, Input(self._kind, "", _dumps({key: value})))
        elif value != run.latest[key] or value != run.changed.get((key, reader), run.first[key]):
            # Each reader says so for itself, since the first to see the change may not run on replay.
            run.changed[key, reader] = value
            run.changes += 1
            moment = f"{reader} {run.looks[key, reader]}"
            if run.changes <= _MOST_CHANGES:
                scope.session.keep_input(scope, Input(self._kind, moment, _dumps({key: value})))
        run.latest[key] = value

    def recorded(self, session: Session) -> Mapping[str, Value]:
        """On replay, return the tape's facts as they were when its run began."""
        return self._tape(session).get("", {})

    def recall(self, session: Session, key: str, reader: str) -> Value:
        """On replay, return what `reader` was told at this look, for a key that is among the `recorded`."""
        tape, run = self._tape(session), self._run(session)
        if key in (changed := tape.get(f"{reader} {run.looks[key, reader] + 1}", {})):
            run.recalled[key] = changed[key]
        return run.recalled.get(key, tape[""][key])

    def _run(self, session: Session) -> _Run:
        runs = session.state(_Runs).by_kind
        return runs.get(self._kind) or runs.setdefault(self._kind, _Run())

    def _tape(self, session: Session) -> dict[str, dict[str, Value]]:
        """Return the tape's facts by the name of their input, without whatever is malformed."""
        tapes = lasting(session).state(_Tapes).by_kind
        if self._kind not in tapes:
            found: dict[str, dict[str, Value]] = {}
            for each in session.tape.inputs if session.tape else ():
                if each.kind == self._kind:
                    found.setdefault(each.name, {}).update(_loads(each.content))
            tapes[self._kind] = found
        return tapes[self._kind]

    def _begin(self, scope: Scope) -> None:
        """Put all that is known on a recording's first event. Most runs share the very same bytes."""
        self.catch_up()
        run = self._run(scope.session)
        run.written = facts = self._known | run.first
        stored = self._stored
        if stored[0] != facts:
            stored = self._stored = facts, _dumps(facts)
        if facts:
            scope.session.keep_input(scope, Input(self._kind, "", stored[1]))

    def _end(self, session: Session) -> None:
        """Add what other runs have read meanwhile, since this one may have found it in a cache."""
        self.catch_up()
        run, known = self._run(session), self._known.copy()
        if session.replaying:  # a fork's recording is another session, and has not seen the first looks
            late = known | run.first
        elif run.written is not None:
            late = {key: known[key] for key in known.keys() - run.written.keys() - run.added}
        else:
            return
        if late:
            session.keep_input(Scope(session), Input(self._kind, "", _dumps(late)))


def _dumps(facts: Mapping[str, Value]) -> bytes:
    """Return facts as JSON, in which redaction sees each name beside its value."""
    facts = {key + _SHAPE * ("__REDACTED_" in (value or "")): value for key, value in facts.items()}
    try:
        return orjson.dumps(facts)
    except orjson.JSONEncodeError:  # bytes that are no UTF-8; a replay reads that variable from its machine
        return orjson.dumps({key: value for key, value in facts.items() if _is_text(f"{key}{value}")})


def _is_text(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _loads(content: bytes) -> dict[str, Value]:
    with suppress(ValueError, AttributeError):
        return {
            key.removesuffix(_SHAPE): value
            for key, value in orjson.loads(content).items()
            if value is None or (type(value) is str and len(value) <= 2 * LONGEST and "\0" not in value)
        }
    return {}
