"""A recorded run as plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

__all__ = [
    "Failure",
    "Input",
    "Outcome",
    "Output",
    "OutputKind",
    "RunKind",
    "Startup",
    "StartupPart",
    "Step",
    "Tape",
]

FORMAT = 3  # of the tapes that this release writes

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
    LATER_RUN = "later"  # the process had made other runs before this one
    INSTRUMENTED_IN = "instrumented"  # of a start-up: the user's function that called `instrument()`
    WRAPPER = "wrapper"  # the script that started the recorded Python
    RELAUNCH = "relaunch"  # a fork whose command may be run again
    REQUEST = "request"
    REQUEST_BODY = "request_body"
    RESPONSE = "response"
    RESPONSE_BODY = "response_body"


class OutputKind(StrEnum):
    """What sort of thing a program put out."""

    STDOUT = "stdout"
    FILE = "file"
    EXCEPTION = "exception"  # one that it handled, and logged or put on a span


# How a step ended: with its last part; by raising `error`; cancelled while it waited; closed by the
# program before its end; still open when the run ended; or with a result that the tape lacks.
Ending = Literal["done", "error", "cancelled", "left", "open", "lacking"]

# The entry of `Step.changed` for what a tool changed beyond its plain arguments. No parameter has this name.
IN_MEMORY = "(in memory)"
# Likewise for the parts of its result that were the program's own objects.
IN_RESULT = "(in the result)"

# A position is a place in the run's order: a count, times CALLBACKS, plus how many of the run's callbacks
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
    """One recorded call to the outside, such as a model call or a tool call. All that it holds is redacted.

    Attributes:
        number: Its place among the run's steps, from 1, in the order in which they started.
        kind: "model", "tool", "http", "process", "sql", or another word that an instrumentor chose.
        name: Its name for people, such as "chat gpt-4o" or a tool's name.
        target: What was called, such as "POST /v1/chat/completions". It is empty for a tool.
        read_segments: The function behind `body` and `segments`.
        parts: The result as it is stored: one part, or one for each item of a stream.
        ending: "done" if it gave its last part, "error" if it raised, "cancelled" if it was cancelled
            while it waited, "left" if the program closed it early, "open" if the run ended first, or
            "lacking" if its result could not be recorded.
        error: The exception that it raised. For a generator that returned a value, its StopIteration.
        http: Whether `parts` are an HTTP response's head and then the chunks of its body.
        partial: Whether the call failed before all of its body was sent.
        read_only: Whether it has no side effect, so that a loose replay or a fork may run it for real.
        context: What else tells two calls apart, as a JSON object: the `self` of a tool, the working
            folder of a command, the database of a query. It is empty if there is nothing, and in format 1.
        changed: The arguments that a tool changed, stored as they were afterwards, and what else it
            changed in memory.
        task: The name of the task or thread that made the call. The run's first task is "".
        inner: The name of the task in which a tool's body ran.
        parent: The number of the tool whose body made the call, or 0.
        site: The place in the user's code, such as "agent.py:41 in plan".
        start_ns: When it started, in nanoseconds since the epoch.
        end_ns: When it ended, in nanoseconds since the epoch.
        positions: The places of its start, its parts and its end in the order of the run's events.
        attributes: The attributes of its span, such as token counts. No checksum covers them.
    """

    number: int
    kind: str
    name: str
    target: str
    read_segments: Callable[[], list[bytes]] = field(repr=False, compare=False)
    parts: list[bytes] = field(default_factory=list, repr=False)
    ending: Ending = "done"
    error: Failure | None = None
    http: bool = False
    partial: bool = False
    read_only: bool = False
    context: bytes = b""
    changed: bytes = b""
    task: str = ""
    inner: str = ""
    parent: int = 0
    site: str = ""
    start_ns: int = 0
    end_ns: int = 0
    positions: list[int] = field(default_factory=list, repr=False)
    attributes: Attributes = field(default_factory=dict, repr=False)

    @property
    def body(self) -> bytes:
        """The whole request. It is rebuilt on each use, which is fastest if steps are read in order."""
        return b"".join(self.read_segments())

    @property
    def segments(self) -> list[bytes]:
        """`body`, cut between the elements of JSON arrays. Requests share the segments that they repeat."""
        return self.read_segments()

    @property
    def label(self) -> str:
        """The step as reports name it, such as "chat gpt-4o" or "tool search"."""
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
class Input:
    """One thing that the run found on its machine or in its process's memory. It is redacted.

    Unlike a step it has no number, no span and no place in the run's order, and a replay may leave it unused.

    Attributes:
        kind: What sort of thing it is, such as "file", "variable" or "cache".
        name: Which one of its kind it is, such as a path. A replay looks it up by kind and name.
        content: What was found, in a form that depends on the kind.
        caption: A short line for people, such as "read prompts/system.txt (1.2 KB)". One that has none
            is not listed.
        task: The name of the task or thread that found it.
        after: The number of the last step that had started by then, or 0.
        site: The place in the user's code, such as "agent.py:41 in plan".
    """

    kind: str
    name: str
    content: bytes = field(default=b"", repr=False)
    caption: str = ""
    task: str = ""
    after: int = 0
    site: str = ""


@dataclass(slots=True)
class Output:
    """One thing that the run's own code put out, which a replay has to put out too. It is redacted.

    Attributes:
        kind: "stdout", "file" or "exception".
        name: Which one of its kind it is: a file's path, or an exception's class.
        content: What is compared: the text, a description of what became of the file, or the message.
        site: The place in the user's code, such as "agent.py:41 in plan". It is not compared.
        source: For an exception, the package that reported it, or "" for the user's own code.
    """

    kind: OutputKind
    name: str
    content: str
    site: str = ""
    source: str = ""


@dataclass(slots=True)
class Outcome:
    """How a run ended."""

    failed: bool = False
    error: Failure | None = None
    result: bytes | None = None  # what a decorated function returned, in the form of a key


@dataclass(slots=True)
class StartupPart:
    """One stretch of a start-up: all that came before the first run, or one round of a background task.

    Attributes:
        tape: Its steps, values, inputs and gaps. The steps have numbers of their own.
        place: For a round, which task it is of, and where that had waited.
        wakes: Whether it begins with the end of that wait, and does not carry on an earlier part.
        job: If it came while the run lasted, the name of its sync points on the run's tape.
        stored: The part as it is stored, which a fork copies.
    """

    tape: Tape
    place: str = ""
    wakes: bool = False
    job: str = ""
    stored: bytes = field(default=b"", repr=False)


@dataclass(slots=True)
class Startup:
    """What a run's process did between `instrument()` and its first run. `str()` says it in one line.

    Attributes:
        parts: First the start-up itself, and then the latest rounds of its background tasks, in order.
    """

    parts: list[StartupPart] = field(default_factory=list)

    def __str__(self) -> str:
        first, rounds = self.parts[0].tape, self.parts[1:]
        counts = {
            "step": len(first.steps),
            "input": sum(bool(found.caption) for found in first.inputs),
            "value": sum(len(reads.values) for reads in first.reads),
            "background round": sum(not part.job for part in rounds),
            "mid-run round": sum(bool(part.job) for part in rounds),
            "gap": sum(len(part.tape.gaps) for part in self.parts),
        }
        said = [f"{count:,} {what}{'s' * (count > 1)}" for what, count in counts.items() if count]
        labels = list(dict.fromkeys(step.label for step in first.steps))
        if labels:
            said[0] += f" ({', '.join(labels[:3])}{', ...' * (len(labels) > 3)})"
        return ", ".join(said)


@dataclass(slots=True)
class Tape:
    """All that one run saw of the outside, as `load` returns it.

    Iterating gives its steps in the order in which they started, and `len()` counts them.

    Attributes:
        trace_id: The id of the trace, as 32 hex digits.
        run_id: The id of the run's own span, which tells apart the runs of one trace.
        name: The run's name.
        kind: What made it a run: "block", "span", "process" or "command".
        start_ns: When it started, in nanoseconds since the epoch.
        end_ns: When it ended, or when its last step did if the tape was never closed.
        steps: Its steps, also those made inside tools.
        reads: The clock readings, ids and random draws, grouped by the function that read them.
        sync_points: The place in the run's order of each timer and job, or 0 for one never reached.
        notes: Data about the run as a whole, by name, such as its "arguments" or its web "request".
        gaps: What could not be recorded, each as a clause. A tape with any does not replay exactly.
        inputs: The files, variables and remembered results that it found, in order. They came with format 3.
        outputs: What the program put out beside its steps and its result. Format 1 has none.
        outcome: How the run ended, or None if the tape was never closed.
        command: The command line of the recorded process.
        directory: The working folder of that process as the run started.
        entry: The decorated function that made the run, as "module:function", or "".
        python: The version of Python that recorded it.
        hash_seed: The value of PYTHONHASHSEED, if it was set.
        time_zone: The name of the local time zone.
        utc_offset: That zone's offset when the run started, in seconds east of UTC.
        excluded: The instrumentors that `exclude=` had switched off.
        startup: What its process did before its first run, or None. It came with format 3.
        forked_from: The id of the trace whose replay this run records, or "".
        format: The version of the format in which it was stored.
        own: Whether it was read from the user's own store, so that its command may be run again.
    """

    trace_id: str
    run_id: str
    name: str = ""
    kind: RunKind = RunKind.BLOCK
    start_ns: int = 0
    end_ns: int = 0
    steps: list[Step] = field(default_factory=list, repr=False)
    reads: list[Reads] = field(default_factory=list, repr=False)
    sync_points: dict[str, int] = field(default_factory=dict, repr=False)
    notes: dict[str, bytes] = field(default_factory=dict, repr=False)
    gaps: list[str] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list, repr=False)
    outcome: Outcome | None = None
    command: list[str] = field(default_factory=list)
    directory: str = ""
    entry: str = ""
    python: str = ""
    hash_seed: str = ""
    time_zone: str = ""
    utc_offset: int = 0
    forked_from: str = ""
    format: int = FORMAT
    own: bool = False
    inputs: list[Input] = field(default_factory=list, repr=False)
    excluded: list[str] = field(default_factory=list)
    startup: Startup | None = field(default=None, repr=False)

    @property
    def closed(self) -> bool:
        """Whether the run's end is on the tape. It is not if the process was killed or is still running."""
        return self.outcome is not None

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __bool__(self) -> bool:
        return True

    def step(self, number: int) -> Step | None:
        """Return the step whose number is `number`, or None if there is none."""
        return next((step for step in self.steps if step.number == number), None)
