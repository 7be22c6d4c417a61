"""The process's start-up as it stands: what came before the first run, and its refreshers' latest rounds.

A round is what a background task does from the end of one timed wait to the next. Of the rounds that
made the same calls with the same sort of outcome, only the last is kept. So the last load that
succeeded outlives any number of failures and of "not modified" answers, and nothing grows.
"""

from __future__ import annotations

import dataclasses
import threading
from collections import Counter
from time import perf_counter

from otel_replay._boundary import Call, Scope, Session, enter
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.strands import BESIDE, Strand, stages
from otel_replay._record.startup.stretch import MOST_STEPS, Finished, Item, Noted, Stretch, Value
from otel_replay.tape import Step

_MOST_PLACES = 32  # at which background tasks wait
_MOST_ROUNDS = 8  # for each of those
_MOST_EARLY_ROUNDS = 64  # before the first run, when they may be the pages of a download
_MOST_READS, _MOST_READS_BESIDE = 1000, 100  # of one kind by one function
_MOST_REPEATS, _POLLING_NS = 100, 5 * 10**9  # of one call with one answer in the main flow
_TAKES_EFFECT = 0.25  # seconds after which a result has surely done so

View = dict[Stretch, int]  # stretches, oldest first, and how many items each had


class StartupLog:
    """Takes down the start-up, from the same calls as the recording of the process. Any thread may call it.

    It is `sealed` when the first run opens. From then on only background tasks add to it.
    """

    def __init__(self) -> None:
        self.sealed = False
        self.version = 0  # grows with whatever a run would have to carry
        self.first = Stretch()
        self._rounds: dict[str, list[Stretch]] = {}  # by place, which has the latest round last
        self._reads: Counter[tuple[str, str, str]] = Counter()
        self._repeats: dict[int, tuple[int, int]] = {}  # by call and answer: since when, and how often
        self._stages: set[str] = set()
        self._view: tuple[int, View] = (0, {})
        self._lock = threading.RLock()

    def root(self, session: Session) -> Scope:
        """Return a first task for `session`, all of whose descendants are followed."""
        return _RecordedStrand(session, log=self)

    def after_fork(self) -> None:
        """Go on in a forked child, where a thread that is gone may hold the lock."""
        self._lock = threading.RLock()

    def view(self) -> tuple[int, View]:
        """Return the version, and what a run that opened now would carry. -1 means: ask again soon."""
        if self._view[0] != self.version:
            with self._lock:
                rounds = [each for kept in self._rounds.values() for each in kept]
                stretches = [self.first, *sorted(rounds, key=lambda each: each.number)]
                for each in stretches:
                    if not each.is_looping or perf_counter() - each.added_at > _TAKES_EFFECT:
                        each.in_effect = len(each.items)
                is_final = all(each.in_effect == len(each.items) for each in stretches)
                counts = {each: each.in_effect for each in stretches if each.in_effect or each is self.first}
                self._view = self.version if is_final else -1, counts
        return self._view

    def value(self, strand: Strand, kind: str, reader: Origin, value: object) -> None:
        """Keep a value. That of a round which has nothing else counts only before the first run."""
        stretch = strand.round
        item = Value(kind, BESIDE if strand.head else "", reader, value)
        if isinstance(stretch, Stretch) and (self.sealed or stretch.shape):
            if len(stretch.items) < _MOST_READS:
                self._add(stretch, item)
        elif not self.sealed:
            if isinstance(stretch, Stretch) and len(stretch.items) < _MOST_READS:
                stretch.add(item)
            key = kind, item.task, reader.name
            self._reads[key] += 1
            if self._reads[key] <= (_MOST_READS_BESIDE if strand.head else _MOST_READS):
                self._add(self.first, item)

    def going_on(self, strand: Strand) -> None:
        """Take note that a task begins a call or a wait, and so has acted on all that it had before."""
        if isinstance(stretch := strand.round, Stretch):
            stretch.in_effect = len(stretch.items)

    def step(self, strand: Strand, step: Step, call: Call) -> None:
        """Keep a copy of a step that has ended, and is not redacted yet."""
        call.headers = list(call.headers)
        plain = Call(**{field.name: getattr(call, field.name) for field in dataclasses.fields(Call)})
        plain.arguments = plain.attributes = plain.facts = None
        task, parts = BESIDE if strand.head else "", list(step.parts)
        copy = dataclasses.replace(step, task=task, parts=parts, inner="", positions=[], attributes={})
        copy.read_segments = lambda: [plain.body]
        if strand.head is None and self._is_idle_poll(copy, plain):
            return
        stretch = strand.round
        if isinstance(stretch, Stretch) and not stretch.wakes and step.site in stretch.sites:
            strand.round = None  # a loop without a timed wait, such as a long poll, has come round
        self.add(strand, Finished(copy, plain))

    def _is_idle_poll(self, step: Step, call: Call) -> bool:
        """Tell whether the main flow keeps getting one answer to one call, as an idle worker does."""
        if len(self._repeats) > MOST_STEPS:
            return False
        key = hash((call.kind, call.target, call.body, step.ending, *step.parts[step.http :]))
        since, count = self._repeats.get(key, (step.start_ns, 0))
        self._repeats[key] = since, count + 1
        return count >= _MOST_REPEATS or (count > 1 and step.start_ns - since > _POLLING_NS)

    def add(self, strand: Strand, item: Item) -> None:
        """Keep a step, an input, a note or a gap, if it belongs to the start-up."""
        if strand.round is None and self.sealed and strand.head:
            strand.round = Stretch(strand.busy_place)
        if isinstance(strand.round, Stretch):
            self._add(strand.round, item)
        elif not self.sealed:
            self._add(self.first, item)

    def waiting(self, strand: Strand, point: str) -> None:
        """Take note of a sync point that is announced. A round ends where its task waits again."""
        if not (place := strand.begin_wait(point)):
            return
        self.going_on(strand)
        if isinstance(stretch := strand.round, Stretch) and stretch.place == place:
            stretch.is_looping = False
            if stretch.shape:
                self._tidy(place)

    def woke(self, strand: Strand, point: str) -> None:
        """Take note of a sync point that is reached. A timed wait that runs out begins a round."""
        if place := strand.end_wait(point):
            was_here = isinstance(strand.round, Stretch) and strand.round.place == place
            woken = strand.beside()
            woken.round = Stretch(place, wakes=True)
            woken.round.is_looping = was_here
            if woken is not strand:  # the timer's callback has a context of its own
                enter(woken)

    def note_stages(self) -> None:
        """Note that the imports or the lifespan which the caller works for have a part in the start-up."""
        for stage in stages():
            if stage not in self._stages:
                self._stages.add(stage)
                self._add(self.first, Noted(stage, b""))

    def _add(self, stretch: Stretch, item: Item) -> None:
        with self._lock:
            was_empty = not stretch.shape
            if stretch is self.first and not isinstance(item, Noted):
                self.note_stages()
            if not stretch.add(item):
                return
            if stretch.shape and was_empty and stretch is not self.first:
                self._tidy(stretch.place)
                self._rounds[stretch.place] = [*self._rounds.pop(stretch.place, ()), stretch]
                if len(self._rounds) > _MOST_PLACES:
                    del self._rounds[next(iter(self._rounds))]
            if stretch.shape or stretch is self.first:
                self.version += 1

    def _tidy(self, place: str) -> None:
        """Drop the rounds of that place which later ones have replaced."""
        with self._lock:
            rounds = self._rounds.get(place, [])
            shapes = [each.shape for each in rounds]
            kept = [each for at, each in enumerate(rounds) if each.shape not in shapes[at + 1 :]]
            kept = kept[-(_MOST_ROUNDS if self.sealed else _MOST_EARLY_ROUNDS) :]
            if len(kept) < len(rounds):
                self._rounds[place] = kept
                self.version += 1


class _RecordedStrand(Strand):
    """A task of the start-up. What the main flow starts after the first run is an ordinary task."""

    __slots__ = ("log",)

    def __init__(
        self, session: Session, task: str = "", parent: Strand | None = None, log: StartupLog | None = None
    ) -> None:
        super().__init__(session, task, parent)
        self.log: StartupLog | None = parent.log if isinstance(parent, _RecordedStrand) else log

    def child(self, label: str) -> Scope:
        if self.head is None and self.log:
            if self.log.sealed:
                return Scope.child(self, label)
            self.log.note_stages()
        return super().child(label)
