"""A trail on a tape, and the session in which a replay runs a cached function's body against it."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary import VALUE, Call, Form, OpenStep, Scope, StandIn, untracked
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.memory.trails import Trail
from otel_replay._boundary.values import is_optional
from otel_replay._data.difference import same_json
from otel_replay._instrumentors.warm.entries import KIND
from otel_replay._instrumentors.warm.runs import note_placeholders
from otel_replay._redaction import Redactor
from otel_replay._settings import settings
from otel_replay.errors import DamagedTape, OtelReplayError, Unstorable
from otel_replay.tape import Input

T = TypeVar("T")


class NotOnTheTrail(BaseException):
    """Leaves a body that makes a step, where the tape has its result and no trail."""


class _Step(NamedTuple):
    kind: str
    label: bytes  # its name and target
    body: bytes
    parts: list[bytes]
    error: bytes


def carry(scope: Scope, trail: Trail, number: int) -> None:
    """Put on the tape the steps and values of the trail of the entry with that number."""
    steps = [
        [
            step.kind,
            _label(step.name, step.target),
            step.body,
            step.parts,
            step.error.stored if step.error else b"",
        ]
        for step in sorted(trail.steps, key=lambda step: step.start_ns)
    ]
    if steps or trail.values:
        content = codec.dumps([steps, [list(value) for value in trail.values]])
        scope.session.keep_input(scope, Input(KIND, f"trail {number}", content))


def _label(name: str, target: str) -> bytes:
    return f"{name} {target}".encode(errors="replace")


class Playback:
    """Stands for the replay's session while a body runs that did not run in the recorded run.

    Its steps and values come from the trail, and have no place in the run's order. What it prints or logs is
    not compared. A step that the trail lacks is the replay's to judge, unless the tape `has_result`.
    """

    def __init__(self, outer: Scope, title: str, number: int, has_result: bool) -> None:
        self._outer, self._session, self._title = outer, outer.session, title
        self._has_result = has_result
        self._unheard: dict[type, Any] = {}
        self._steps: list[_Step] = []
        self._values: dict[tuple[str, str], deque[Any]] = {}
        self.fell_short = False  # the body read a value that the trail lacks
        for found in self._session.inputs(KIND, f"trail {number}")[:1]:
            self._session.keep_input(outer, Input(KIND, found.name, found.content))
            try:
                self._load(found.content)
            except (OtelReplayError, TypeError, ValueError):
                self._session.abort(DamagedTape(f"The tape's copy of what {title}() read is malformed."))

    def _load(self, content: bytes) -> None:
        steps, values = codec.loads(content)
        self._steps = [_Step(*step) for step in steps]
        for step in self._steps:
            if any(type(each) is not bytes for each in (step.label, step.body, step.error, *step.parts)):
                raise TypeError
        for kind, reader, value in values:
            self._values.setdefault((kind, reader), deque()).append(value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def scope(self) -> Scope:
        """Return the scope for the body. The tasks and timers that it starts move no name in the run."""
        session: Any = self
        return Scope(session, f"{self._outer.task}/cached", self._outer.live)

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        if call.dummy is None:
            with untracked():
                step = self._find(call)
            if step:
                self._steps.remove(step)
                return _CarriedStep(step, call.http, self._outer, f"what {self._title}() had read")
            if self._has_result:
                raise NotOnTheTrail
        return self._session.begin(call, self._outer, site)

    def _find(self, call: Call) -> _Step | None:
        redactor = Redactor(settings().rules)
        call.headers = list(call.headers)
        redactor.learn_headers(call.headers)
        label, body = _label(redactor.text(call.name), redactor.text(call.target)), redactor.data(call.body)

        def same(recorded: bytes, now: bytes) -> bool:
            return recorded == now or redactor.same_but_for_secrets(recorded, now)

        alike = (step for step in self._steps if step.kind == call.kind and same(step.label, label))
        return next((step for step in alike if same_json(step.body, body) or same(step.body, body)), None)

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        if values := self._values.get((kind, reader.name)):
            value: T = values.popleft()
            if type(value) is type(actual) or value is None or actual is None:
                return value
        if is_optional(kind):
            return actual
        if self._has_result:
            self.fell_short = True
            return actual
        return self._session.value(scope, kind, reader, actual, stand_in)

    def state(self, kind: type[Any]) -> Any:
        if ".outputs." in kind.__module__:
            return self._unheard.setdefault(kind, kind())
        return self._session.state(kind)

    def compares_stdout(self) -> bool:
        return False

    def upcoming(self, scope: Scope) -> None:
        return None

    def call_soon(
        self, scope: Scope, schedule: Any, loop: Any, callback: Any, args: Any, context: Any
    ) -> Any:
        return schedule(loop, callback, *args, context=context)


class _CarriedStep:
    """A step of a trail. It gives its parts at once, and never calls `fetch`."""

    live = False
    inner: Scope | None = None

    def __init__(self, step: _Step, http: bool, scope: Scope, what: str) -> None:
        self._parts, self._error, self._scope, self._what = deque(step.parts), step.error, scope, what
        note_placeholders(scope, what, b"".join(step.parts[http:]) + step.error)

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        return self._next(form, last, StopIteration)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        return self._next(form, last, StopAsyncIteration)

    def close(self) -> None:
        pass

    def _next(self, form: Form[T], last: bool, stop: type[Exception]) -> T:
        try:
            with untracked():
                if self._parts:
                    return form.rebuild(self._parts.popleft())
                error = codec.loads(self._error) if self._error else None if last else stop()
        except OtelReplayError as problem:
            self._cannot(str(problem))
        if not isinstance(error, BaseException):
            self._cannot("The tape lacks a step's result.")
        raise error

    def _cannot(self, why: str) -> NoReturn:
        self._scope.session.abort(Unstorable(f"The replay can't repeat {self._what}. {why}"))
