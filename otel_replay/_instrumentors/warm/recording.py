"""Records the calls of cached functions.

A miss is part of its run, as if there were no cache. A hit on an entry from elsewhere carries the trail of
that entry's miss, and a replay runs the body against it. So the result need not be storable, and an edit to
the function or to a file that it reads still shows. The result itself is kept only where there is no trail,
or where the program has changed it since.
"""

from __future__ import annotations

import re
import threading
from typing import Any

import orjson

from otel_replay._boundary import Scope, callsite, enter, failsafe, leave
from otel_replay._boundary.memory.trails import Inherited, Trail, following, trail_of
from otel_replay._codec.writer import SECRET
from otel_replay._instrumentors.warm import entries, keys, playback, results
from otel_replay._instrumentors.warm.entries import KIND, Entry, Lookup, Places, within
from otel_replay._instrumentors.warm.runs import ABSENT, may_hold_a_secret
from otel_replay.tape import Input, RunKind

_MOST_INPUTS = 20_000
_NAMED_LIKE_A_SECRET = re.compile(r"(?i)key|token|secret|passw|credential|cert|dsn")
_LIKE_A_SECRET = re.compile(rb"\S{12,}\s*")


class _Kept:
    """What a run's tape holds of cached calls."""

    def __init__(self) -> None:
        self.inputs = 0
        self.carried: set[Entry] = set()
        self.changes: dict[Entry, dict[str, Any]] = {}  # how each result had been changed, if at all
        self.lock = threading.RLock()


class RecordedCall:
    """Follows one call of a cached function. Make it just before the real call, and `end` it just after."""

    def __init__(self, scope: Scope, lookup: Lookup, waits: bool = False) -> None:
        self._scope, self._lookup, self._cached = scope, lookup, lookup.cached
        self._key = keys.detailed(lookup.key)
        self._place = entries.place_of(scope, lookup)
        self._under_way = self._cached.under_way.get(self._key)
        self._trail = Trail(scope.session.states, scope.root)
        self._waits = waits
        self._own = Entry(
            self._trail, scope.session.kind in (RunKind.BLOCK, RunKind.SPAN), threading.get_ident()
        )
        self._name = self._place.call if self._place else ""
        if self._under_way and not waits:
            self._own.has_rival = self._under_way.has_rival = True
        elif not self._under_way:
            self._cached.under_way[self._key] = self._own
        places = scope.session.state(Places)
        self._tokens = following.set(self._trail), within.set((places, self._name))

    def end(self, result: Any = ABSENT, cut_short: bool = False) -> None:
        """Note how the call ended: with `result`, with an exception, or by being cancelled."""
        trail, cached = self._trail, self._cached
        was_hit = self._lookup.was_hit()
        trail.close()
        if cached.under_way.get(self._key) is self._own:
            del cached.under_way[self._key]
        try:
            following.reset(self._tokens[0])
            within.reset(self._tokens[1])
        except ValueError:  # the garbage collector is closing a coroutine, in some other context
            return
        token = enter(None)
        try:
            if was_hit is None:
                same = cached.entries.get((self._key, id(result))) if result is not ABSENT else None
                was_hit = bool(same and same.trail and not same.trail.is_empty)
            if trail.is_empty and was_hit:
                if cut_short:
                    return
                used = self._known(result) or self._first_seen(result)
                self._hit(used, result)
            else:
                used = self._own
                self._missed(result, cut_short)
            outer = trail_of(trail.run, self._scope.task)
            if outer and used.trail:
                outer.extend(used.trail)
        finally:
            leave(token)

    def _known(self, result: Any) -> Entry | None:
        """Return the entry that a hit with this result has used, if a recording has seen it."""
        noted, shared = self._cached.entries, self._under_way
        if found := noted.get((self._key, id(result))):
            return found
        if shared and shared.trail and not shared.trail.is_empty:
            return shared
        return noted.get((keys.outline(self._lookup.key), id(result)))

    def _note(self, entry: Entry, result: Any) -> None:
        # An equal key may have other fields.
        for key in {self._key, keys.outline(self._lookup.key)}:
            self._cached.note((key, id(result)), entry)

    def _first_seen(self, result: Any) -> Entry:
        entry = Entry(None, checksum=None if results.is_frozen(result) else results.checksum(result))
        self._note(entry, result)
        return entry

    def _missed(self, result: Any, cut_short: bool) -> None:
        entry, trail, place = self._own, self._trail, self._place
        trail.waits |= self._waits
        if self._scope.session.ended or cut_short:  # the body may have gone on, or go on, unrecorded
            trail.give_up()
        can_change = result is not ABSENT and not results.is_frozen(result)
        entry.checksum = results.checksum(result) if can_change else None
        self._note(entry, result)
        if self._cached.is_pure and not trail.is_empty:
            self._cached.is_pure = False
            self._cached.watch(True)
        self._cached.tire()
        if place:
            place.entry = entry
            if not trail.is_empty or place.calls > 1 or (can_change and entry.checksum is None):
                self._keep(entry, {"miss": True})

    def _hit(self, entry: Entry, result: Any) -> None:
        place, trail, cached = self._place, entry.trail, self._cached
        # A result that can change has to be looked at in each run, so only one run's many hits count.
        if cached.is_pure and (results.is_frozen(result) or (place and place.calls > entries.PATIENCE)):
            cached.tire()
        if (
            trail
            and trail.secrets
            and trail.run is not self._trail.run
            and not (place and place.entry is entry)
        ):
            inherited = self._scope.session.state(Inherited)
            inherited.extend([each for each in trail.secrets if each not in list(inherited)])
        if place is None or place.entry is entry:
            return
        is_replaced, place.entry = place.entry is not None, entry
        is_runs_own = trail is not None and trail.run is self._trail.run and trail.root == self._trail.root
        if is_runs_own and entry.thread == self._own.thread and not (is_replaced or entry.has_rival):
            return
        record: dict[str, Any] = {}
        if trail and trail.whole and not trail.is_empty:
            record["trail"] = True
        if entry.checksum is not None and not is_runs_own and (changes := self._changes(entry, result)):
            record |= changes
        elif not (trail.whole if trail else cached.has_rested and cached.is_pure) and self._may_leave(result):
            record |= self._result(result, "instead" if trail else "otherwise")
        if record or is_replaced:
            self._keep(entry, record, is_runs_own)

    def _changes(self, entry: Entry, result: Any) -> dict[str, Any]:
        """Return the fields that hold a result which the program had changed before this run came to it."""
        known = self._scope.session.state(_Kept).changes
        if entry not in known and len(known) < _MOST_INPUTS:
            is_changed = entry.checksum != results.checksum(result)
            self._cached.is_pure &= not is_changed
            fields = self._result(result, "changed") if is_changed else {}
            if self._scope.root:
                return fields
            known[entry] = fields
        return known.get(entry, {})

    def _may_leave(self, result: Any) -> bool:
        """Tell whether a result of unknown origin is safe to store: it may have come from a key file."""
        if result is ABSENT or _NAMED_LIKE_A_SECRET.search(self._cached.code.co_name):
            return False
        if isinstance(result, str | bytes):
            text = result.encode(errors="replace") if isinstance(result, str) else result
            return not _LIKE_A_SECRET.fullmatch(text)
        return not any(cls.__name__ == "BaseSettings" for cls in type(result).__mro__)

    def _result(self, result: Any, use: str) -> dict[str, Any]:
        """Return the fields that hold a result, beside its function's name, for redaction to see both."""
        code = self._cached.code
        data = results.stored({code.co_name: result})
        if data is None or (use != "changed" and (SECRET.encode() in data or may_hold_a_secret(data))):
            return {}
        checks = [self._lookup.arguments(), 0 if use == "changed" else entries.wording(code)]
        return {"use": use, "for": checks, "result": orjson.loads(data)}

    def _keep(self, entry: Entry, record: dict[str, Any], is_runs_own: bool = False) -> None:
        scope, session = self._scope, self._scope.session
        kept = session.state(_Kept)
        with kept.lock:
            kept.inputs += 1
            if kept.inputs > _MOST_INPUTS:
                return
            is_news = "miss" not in record and entry not in kept.carried and not scope.root
            if is_news:
                kept.carried.add(entry)
        if is_news and not is_runs_own and entry.trail and entry.trail.wrote:
            record["wrote"] = entry.trail.wrote
        found = Input(KIND, self._name, orjson.dumps({"entry": entry.number, **record}))
        token = following.set(None)
        try:
            if entry.trail and "trail" in record and (is_news or scope.root):
                with failsafe("what a cached function had read", session):
                    playback.carry(scope, entry.trail, entry.number)
                    for keep_again in () if is_runs_own or scope.root else entry.trail.inputs:
                        keep_again(scope)
            has_steps = entry.trail is not None and bool(entry.trail.steps)
            if is_news and not is_runs_own and (has_steps or record.get("use") in ("changed", "instead")):
                found.caption, found.site = f"cache hit {self._cached.title}()", callsite.call_site()
            session.keep_input(scope, found)
        finally:
            following.reset(token)
