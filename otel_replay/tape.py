"""A recorded run as plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

Attributes = dict[str, str | int | float | bool | tuple[str, ...]]


class RunKind(StrEnum):
    """What made a run a run."""

    BLOCK = "block"  # a `record()` block or decorated function
    SPAN = "span"  # an outermost local span, such as a web request's
    PROCESS = "process"  # `instrument()`, for all that no block or span holds
    COMMAND = "command"  # `otel-replay run`


class Note(StrEnum):
    """The names in `Tape.notes` that the engine gives a meaning. Instrumentors add names of their own."""

    ARGUMENTS = "arguments"  # those of a decorated function
    SECRET_VARIABLES = "environment"  # the names of the variables that held secrets
    FIRST_RUN = "first"  # the script's own first call of a decorated function made this run
    EARLIER_RUNS = "earlier"  # the runs that the script made before this one
    WRAPPER = "wrapper"  # the script that started the recorded Python
    RELAUNCH = "relaunch"  # a fork whose command may be run again
    REQUEST = "request"
    REQUEST_BODY = "request_body"
    RESPONSE = "response"
    RESPONSE_BODY = "response_body"


# How a step ended: with its last part; by raising `error`; cancelled while it waited; closed by the
# program before its end; still open when the run ended; or with a result that the tape lacks.
Ending = Literal["done", "error", "cancelled", "left", "open", "lacking"]

# A turn is a place in the run's order: a count, times CALLBACKS, plus how many of the run's callbacks
# an event loop had called by then, modulo CALLBACKS.
CALLBACKS = 1 << 16


@dataclass(slots=True)
class Failure:
    """An exception: its class's name and message for people, and the codec's form of it."""

    type: str
    message: str
    stored: bytes = b""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(slots=True)
class Step:
    """One call to the outside. All that it holds is redacted."""

    number: int
    kind: str
    name: str
    target: str
    read_segments: Callable[[], list[bytes]] = field(repr=False, compare=False)
    parts: list[bytes] = field(default_factory=list, repr=False)
    ending: Ending = "done"
    error: Failure | None = None  # for a generator that returned a value, its StopIteration
    http: bool = False  # `parts` are a head and the body's chunks
    partial: bool = False  # the call failed before all of its body was sent
    read_only: bool = False
    changed: bytes = b""  # the arguments that a tool changed, as they were afterwards
    task: str = ""
    inner: str = ""  # the task of a tool's body
    parent: int = 0  # the tool that made this step, if any
    site: str = ""
    start_ns: int = 0
    end_ns: int = 0
    positions: list[int] = field(default_factory=list, repr=False)  # one for each part, then one for the end
    attributes: Attributes = field(default_factory=dict, repr=False)  # its span's; not checksummed

    @property
    def body(self) -> bytes:
        """The whole request. It is rebuilt on each use; reading steps in order is fastest."""
        return b"".join(self.read_segments())

    @property
    def segments(self) -> list[bytes]:
        """`body`, cut between the elements of JSON arrays. Requests share the segments that they repeat."""
        return self.read_segments()

    @property
    def label(self) -> str:
        return self.name if self.kind in ("model", "http") else f"{self.kind} {self.name}"


@dataclass(slots=True)
class Reads:
    """The values of one kind that one function read in one task, in order."""

    kind: str
    task: str
    reader: str
    shape: int
    values: list[Any]


@dataclass(slots=True)
class Outcome:
    """How a run ended."""

    failed: bool = False
    error: Failure | None = None
    result: bytes | None = None  # what a decorated function returned, in the form of a key


@dataclass(slots=True)
class RunSummary:
    """What a listing shows of a run, read from its spans without opening the tape."""

    trace_id: str
    run_id: str
    name: str
    service: str
    start_ns: int
    end_ns: int
    steps: int
    failed: bool
    closed: bool


@dataclass(slots=True)
class Tape:
    """All that one run saw of the outside. Iterating gives its steps, in the order they started."""

    trace_id: str
    run_id: str
    name: str = ""
    kind: RunKind | str = RunKind.BLOCK
    start_ns: int = 0
    end_ns: int = 0
    steps: list[Step] = field(default_factory=list, repr=False)
    reads: list[Reads] = field(default_factory=list, repr=False)  # in the order of each one's first read
    sync_points: dict[str, int] = field(default_factory=dict, repr=False)  # turns; 0 for one never reached
    notes: dict[str, bytes] = field(default_factory=dict, repr=False)  # "arguments", "request", ...
    gaps: list[str] = field(default_factory=list)  # what could not be recorded
    outcome: Outcome | None = None  # None if the tape was never closed
    command: list[str] = field(default_factory=list)
    directory: str = ""
    entry: str = ""  # module:function of a decorated function
    python: str = ""
    hash_seed: str = ""
    time_zone: str = ""
    utc_offset: int = 0
    forked_from: str = ""  # the trace whose replay this one records
    own: bool = False  # read from the user's own store, so its command may be rerun

    @property
    def closed(self) -> bool:
        return self.outcome is not None

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __bool__(self) -> bool:
        return True

    def step(self, number: int) -> Step | None:
        return next((step for step in self.steps if step.number == number), None)
