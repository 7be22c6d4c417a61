"""Replays the calls of cached functions. What a replay computes stays out of the real caches."""

from __future__ import annotations

import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import orjson

from otel_replay import _codec as codec
from otel_replay._boundary import Scope, Session, enter, leave, untracked
from otel_replay._boundary.memory.trails import retracing
from otel_replay._instrumentors.files import foreign
from otel_replay._instrumentors.files.findings import findings_of
from otel_replay._instrumentors.warm import entries, keys, results
from otel_replay._instrumentors.warm.entries import KIND, Cached, Lookup, Places, within
from otel_replay._instrumentors.warm.playback import NotOnTheTrail, Playback
from otel_replay._instrumentors.warm.runs import (
    ABSENT,
    is_same,
    note_placeholders,
    record_of,
    whole_replay,
)
from otel_replay.errors import OtelReplayError, Unstorable
from otel_replay.tape import Input

_FIELDS = {"entry": int, "miss": bool, "trail": bool, "use": str, "for": list, "result": dict, "wrote": list}

# The function whose body is running, if the tape has what that body read.
_on_the_tape: ContextVar[Cached | None] = ContextVar("otel_replay.on_the_tape", default=None)


@dataclass(slots=True)
class Held:
    """An entry of a replay's own: its result, the run that made it, and its number on the tape."""

    result: Any
    run: Places | None = None
    number: int = 0


class Shadows:
    """A replay's own entries, which lie over the real ones."""

    def __init__(self) -> None:
        self.held: dict[Cached, dict[Hashable, Held]] = {}
        self.cleared: set[Cached] = set()  # the replay no longer sees their real entries
        self.under_way: dict[tuple[Cached, Hashable], Any] = {}  # what further callers wait on
        self.undo: list[Callable[[], object]] = []  # each is called as the replay ends
        self.taped: set[str] | None = None  # the functions that the tape has inputs of

    def clear(self, cached: Cached) -> None:
        self.held.pop(cached, None)
        self.cleared.add(cached)


def shadows(session: Session) -> Shadows:
    """Return the entries of the replay that `session` is a part of."""
    return whole_replay(session).state(Shadows)


def unseen_miss() -> str:
    """Return a clause for a replay that fails in a cached function of whose body the tape has nothing."""
    by_code = {id(cached.code): cached for cached in list(entries.followed)}
    codes = (id(frame.f_code) for frame, _ in traceback.walk_stack(None))
    cached = next(filter(None, map(by_code.get, codes)), None)
    if cached is None or ((known := _on_the_tape.get()) and known.code is cached.code):
        return ""
    return (
        f"{cached.title}() ran here, but the recorded run may have had its result from the cache, "
        "which was filled while it was not followed"
    )


class ReplayedCall:
    """One call of a cached function. If it has no `result`, run the body in `running`, and `end` it."""

    def __init__(self, scope: Scope, lookup: Lookup) -> None:
        self._scope, self._lookup, self._cached = scope, lookup, lookup.cached
        session = scope.session
        self._run, self._shadows = session.state(Places), shadows(session)
        place = entries.place_of(scope, lookup)
        self._name = place.call if place else ""
        self._record: dict[str, Any] = {}
        for found in session.inputs(KIND, self._name)[:1] if place else ():
            self._record = record_of(scope, found.content, **_FIELDS)
            session.keep_input(scope, Input(KIND, found.name, found.content, found.caption, site=found.site))
        if place and self._record:
            place.number = self._record.get("entry", 0)
        self._number = place.number if place else 0
        self.is_miss = bool(self._record.get("miss"))
        self.is_hit = bool(self._record) and not self.is_miss
        self._playback: Playback | None = None
        self._old = ABSENT  # an entry from before the run, which serves if the body gives the same again
        # How often each file counts as changed after this call, whether or not its body runs here.
        wrote = Counter(map(str, self._record.get("wrote", ())))
        self._writes = {name: findings_of(scope).writes[name] + count for name, count in wrote.items()}
        with untracked():
            self._use = self._record.get("use", "") if self._fits() else ""
            self.result = ABSENT if self.is_miss else self._find()

    def _fits(self) -> bool:
        """Tell whether the tape has a result, and it is for these arguments and this function's code."""
        if "result" not in self._record:
            return False
        code = 0 if self._record.get("use") == "changed" else entries.wording(self._cached.code)
        return self._record.get("for") == [self._lookup.arguments(), code]

    def _find(self) -> Any:
        """Return the result if the body need not run."""
        held = self._shadows.held.get(self._cached, {}).get(self._lookup.key)
        if held and held.run is self._run:
            if (known := self._run.results.get((self._number, self._lookup.key), ABSENT)) is not ABSENT:
                return known
            if not self.is_hit:
                self._tire(held.result)
                return held.result
            if not held.number:  # the body of another cached function has made it
                return self._kept(self._as_changed(held.result))
        elif (old := held.result if held else self._real()) is not ABSENT:
            is_same_entry = held is not None and held.number == self._number
            if is_same_entry or not self._record.get("trail") or results.stored(old) is None:
                return self._kept(self._as_changed(old))
            self._old = old
        return self._kept(self._taped()) if self._use == "instead" else ABSENT

    def _real(self) -> Any:
        """Return the real cache's result, unless it is data that one of this process's runs has left."""
        if self._cached in self._shadows.cleared or (real := self._lookup.peek()) is ABSENT:
            return ABSENT
        entry = self._cached.entries.get((keys.detailed(self._lookup.key), id(real)))
        if entry is None:
            return real
        if entry.in_a_run:
            return real if entry.checksum is None and not results.is_frozen(real) else ABSENT
        return real if entry.checksum is None or entry.checksum == results.checksum(real) else ABSENT

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the body. It holds back what the body raises, if the tape's result is to serve instead."""
        scope, has_result = self._scope, self._use == "otherwise" or self._has_only_result
        if self.is_hit:
            self._playback = Playback(scope, self._cached.title, self._number, has_result)
            scope = self._playback.scope()
        tokens = enter(scope), within.set((self._run, self._name))
        is_known = self.is_miss or self._record.get("trail")
        marks = (
            retracing.set(self.is_hit or retracing.get()),
            _on_the_tape.set(self._cached if is_known else None),
        )
        try:
            yield
        except (Exception, NotOnTheTrail):
            if not has_result:
                raise
        finally:
            leave(tokens[0])
            with suppress(ValueError):  # the garbage collector is closing a coroutine, in some other context
                within.reset(tokens[1])
                retracing.reset(marks[0])
                _on_the_tape.reset(marks[1])

    @property
    def _has_only_result(self) -> bool:
        return self._use == "changed" and not self._record.get("trail")

    def end(self, result: Any) -> Any:
        """Return what the program gets, given the body's `result`, which is `ABSENT` if it gave none."""
        with untracked():
            if result is ABSENT or (self._playback and self._playback.fell_short):
                return self._kept(self._taped())
            if self._old is not ABSENT and codec.key(self._old) == codec.key(result):
                result = self._old
            self._tire(result)
            return self._kept(self._as_changed(result))

    def _tire(self, result: Any) -> None:
        """Leave a function to its real cache once it is hot, and has only computed what can't change."""
        shadows, cached = self._shadows, self._cached
        if shadows.taped is None:
            shadows.taped = {found.name.partition(" ")[0] for found in self._scope.session.inputs(KIND)}
        is_known = cached.name in shadows.taped or cached in shadows.cleared
        if results.is_frozen(result) and not (is_known or isinstance(self._scope.session, Playback)):
            cached.tire()

    def _as_changed(self, result: Any) -> Any:
        """Return a result as the program had changed it before the recorded run."""
        if self._use != "changed":
            return result
        now = codec.dumps({self._cached.code.co_name: result})
        return result if is_same(orjson.dumps(self._record["result"]), now) else self._taped()

    def _taped(self) -> Any:
        stored, what = orjson.dumps(self._record["result"]), f"the cached result of {self._cached.title}()"
        try:
            (result,) = codec.loads(stored).values()
        except (OtelReplayError, AttributeError, ValueError) as error:
            self._scope.session.abort(Unstorable(f"The replay can't rebuild {what}. {error}"))
        note_placeholders(self._scope, what, stored)
        foreign.note(self._scope.session, what, stored)  # it may stand for a template or an address
        return result

    def _kept(self, result: Any) -> Any:
        for name, count in self._writes.items():
            findings_of(self._scope).writes[name] = count
        held = Held(result, self._run, self._number)
        if self._number:
            self._run.results[self._number, self._lookup.key] = result
        self._shadows.held.setdefault(self._cached, {})[self._lookup.key] = held
        return result
