"""Recognises the start-up where nothing has set it apart, as when a test imports its module in a replay."""

from __future__ import annotations

from otel_replay._boundary import Call, OpenStep, Scope, Session, untracked
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.strands import stages
from otel_replay._replay.startup.director import Director
from otel_replay._replay.startup.session import StartupReplay


class Unmarked:
    """Tells which of the things that a run's own tasks do, before that run has begun, are `startup`'s."""

    def __init__(self, run: Session, startup: StartupReplay, director: Director) -> None:
        self.root: Scope = _Opening(run, self)
        self._startup, self._director = startup, director
        self._stages = startup.first.tape.notes.keys() - stages()  # the replay itself may lie in one
        self._readers = {reads.reader for reads in startup.first.tape.reads}
        self._readers -= {reads.reader for reads in startup.tape.reads}

    def is_here(self) -> bool:
        """Tell whether the caller works for an import or a lifespan that had a part in the start-up."""
        return not (self._startup.run_began or self._stages.isdisjoint(stages()))

    def is_its_reader(self, reader: Origin) -> bool:
        """Tell whether the value that a function reads now is the start-up's."""
        return not self._startup.run_began and (reader.name in self._readers or self.is_here())

    def step(self, call: Call, site: str) -> OpenStep | None:
        """Open the start-up's step for a call, or return None if the call is the run's to answer."""
        startup = self._startup
        with untracked():
            if startup.run_began:
                return None
            is_here, is_the_runs = self.is_here(), startup.is_the_runs(call)
            opened = startup.serve(call, startup.root, site) if is_here or not is_the_runs else None
            return opened or (startup.tolerate(call, site) if is_here and not is_the_runs else None)

    def task(self, label: str) -> Scope | None:
        """Return the scope of a task that is being started, if the start-up starts it."""
        if not self.is_here():
            return None
        self._director.watch()
        return self._startup.root.child(label)


class _Opening(Scope):
    """A run's first task, which hands the start-up the tasks that are its own."""

    __slots__ = ("_unmarked",)

    def __init__(self, session: Session, unmarked: Unmarked) -> None:
        super().__init__(session)
        self._unmarked = unmarked

    def child(self, label: str) -> Scope:
        return self._unmarked.task(label) or super().child(label)
