"""The recording of a replay that may go live, which is saved as a new trace if anything in it is new."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from otel_replay._boundary import VALUE, Call, Form, OpenStep, Scope, StandIn
from otel_replay._boundary.callsite import Origin
from otel_replay._replay.steps import TapedStep
from otel_replay.tape import Input, Output, Step, Tape

if TYPE_CHECKING:
    from asyncio import Handle

T = TypeVar("T")


class Rerecording(Protocol):
    """What a replay needs of the recorder's `Recording`, which it must not import."""

    trace_id: str

    @property
    def call_soon(self) -> Callable[..., Handle]: ...
    def begin(self, call: Call, scope: Scope, site: str, inner: str = "") -> OpenStep: ...
    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T: ...
    def expect(self, scope: Scope, point: str) -> bool: ...
    def reach(self, scope: Scope, point: str) -> None: ...
    def note(self, name: str, content: bytes) -> None: ...
    def keep_input(self, scope: Scope, found: Input) -> None: ...
    def adopt(self, tape: Tape, tool: Step) -> None: ...
    def use_format(self, version: int) -> None: ...
    def keep(self) -> None: ...
    def close(
        self, error: BaseException | None, failed: bool, result: Any, outputs: list[Output]
    ) -> None: ...
    def abandon(self) -> None: ...


class RerecordedStep:
    """A replayed `step` whose parts are pulled through `copy`, its counterpart in the new trace."""

    def __init__(self, step: OpenStep, copy: OpenStep) -> None:
        self.live, self.inner = step.live, step.inner
        self._step = step
        self._copy = copy

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        return self._copy.pull(lambda: self._step.pull(fetch, form, last), form, last and not self._more())

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        return await self._copy.apull(
            lambda: self._step.apull(fetch, form, last), form, last and not self._more()
        )

    def _more(self) -> bool:
        return isinstance(self._step, TapedStep) and not self._step.at_last_part

    def close(self) -> None:
        self._step.close()
        self._copy.close()
