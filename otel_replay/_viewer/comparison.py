"""Two runs, step beside step."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from otel_replay._data import contexts
from otel_replay._data.difference import Difference, differences, parse
from otel_replay._viewer.blocks import Block
from otel_replay._viewer.requests import common_length
from otel_replay._viewer.transcript import Transcript, TranscriptEntry
from otel_replay._viewer.values import plain
from otel_replay.tape import Step

Status = Literal["same", "request", "result", "moved", "removed", "added"]
Pairs = dict[TranscriptEntry, TranscriptEntry]

_THOROUGH = 250_000  # pairs of steps; past this, SequenceMatcher may pass over very common ones
_CALL_IDS = {"id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "previous_response_id"}


@dataclass(slots=True)
class Row:
    """A step of one run beside its counterpart in the other, if it has one."""

    a: TranscriptEntry | None
    b: TranscriptEntry | None
    status: Status


@dataclass(slots=True)
class Finding:
    """The first divergence. `a` and `b` are short windows on the two values."""

    row: Row | None  # None for the runs' endings
    what: str
    a: str = ""
    b: str = ""


@dataclass(slots=True)
class Comparison:
    """Two runs' steps in pairs, and the first place where they differ."""

    rows: list[Row]
    first: Finding | None  # None if the runs are the same


def compare(a: Transcript, b: Transcript) -> Comparison:
    """Compare two runs. A step differs only by what it adds, so one changed message shows once."""
    pairs: Pairs = {}
    _pair(a.entries, b.entries, [_gist], pairs)
    _pair_out_of_order(a.entries, b.entries, pairs)
    _pair(a.entries, b.entries, [lambda e: (e.step.label, e.step.task), lambda e: e.step.label, _kind], pairs)
    rows = _rows(a.entries, b.entries, pairs)
    if row := next((row for row in rows if row.status != "same"), None):
        return Comparison(rows, _finding(row))
    if found := _in_blocks(a.opening, b.opening):
        return Comparison(rows, Finding(None, "the runs were started with different input", *found))
    endings = ([*transcript.ending, Block("", "", transcript.state)] for transcript in (a, b))
    if found := _in_blocks(*endings) or _as_stored(_returned(a), _returned(b)):
        return Comparison(rows, Finding(None, "the runs end differently", *found))
    # What is left is what a conversation doesn't show, and a strict replay would still stop at.
    for row in rows:
        if row.a and row.b and (finding := _in_requests(row, row.a.step, row.b.step)):
            row.status = "request"
            return Comparison(rows, finding)
    return Comparison(rows, None)


def _said(blocks: list[Block]) -> tuple[tuple[str, ...], ...]:
    return tuple(block[:4] for block in blocks if block.kind != "history")


def _stored(entry: TranscriptEntry) -> bytes:
    """A result with its types and bytes, which its readable form leaves out."""
    step = entry.step
    return b"" if step.http or step.kind == "model" else b" ".join([*step.parts, step.changed])


def _returned(transcript: Transcript) -> bytes:
    return (transcript.tape.outcome and transcript.tape.outcome.result) or b""


def _as_stored(a: bytes, b: bytes) -> tuple[str, str] | None:
    return None if a == b else Difference((), *(x.decode(errors="replace").strip() for x in (a, b))).windows()


def _content(entry: TranscriptEntry) -> Hashable:
    return entry.step.label, entry.step.target, _said(entry.asked)


def _gist(entry: TranscriptEntry) -> Hashable:
    # Which of several concurrent calls is shown with their common prompt depends on which came first.
    return (
        entry.step.label,
        entry.step.target,
        _said(entry.asked[-1:] if entry.step.kind == "model" else entry.asked),
    )


def _kind(entry: TranscriptEntry) -> Hashable:
    # Another model or URL is the same call, changed. Another tool is another call.
    return entry.step.kind if entry.step.http else entry.step.label


def _pair(
    a: list[TranscriptEntry],
    b: list[TranscriptEntry],
    keys: Sequence[Callable[[TranscriptEntry], Hashable]],
    pairs: Pairs,
) -> None:
    """Pair in order by the first key, then in each gap by the next. Pairs already made stay."""
    if not (a and b and keys):
        return
    taken = {pairs[entry]: entry for entry in a if entry in pairs}
    numbers: dict[Hashable, int] = {}
    left = [numbers.setdefault(e if e in pairs else keys[0](e), len(numbers)) for e in a]
    right = [numbers.setdefault(taken.get(e) or keys[0](e), len(numbers)) for e in b]
    same = common_length(left, right)
    pairs.update(zip(a[:same], b[:same], strict=True))
    a, b = a[same:], b[same:]
    matcher = SequenceMatcher(None, left[same:], right[same:], autojunk=len(a) * len(b) > _THOROUGH)
    for change, a_start, a_end, b_start, b_end in matcher.get_opcodes():
        if change == "equal":
            pairs.update(zip(a[a_start:a_end], b[b_start:b_end], strict=True))
        else:
            gap = (
                [e for e in a[a_start:a_end] if e not in pairs],
                [e for e in b[b_start:b_end] if e not in taken],
            )
            _pair(*gap, keys[1:], pairs)


def _pair_out_of_order(a: list[TranscriptEntry], b: list[TranscriptEntry], pairs: Pairs) -> None:
    """Pair the steps still left that ask the same, wherever they stand."""
    taken = set(pairs.values())
    waiting: dict[Hashable, deque[TranscriptEntry]] = defaultdict(deque)
    for entry in b:
        if entry not in taken:
            waiting[_gist(entry)].append(entry)
    for entry in a:
        if entry not in pairs and (twins := waiting.get(_gist(entry))):
            pairs[entry] = twins.popleft()


def _rows(a: list[TranscriptEntry], b: list[TranscriptEntry], pairs: Pairs) -> list[Row]:
    """In the first run's order, with each step that only the second has after its forerunner."""
    partners = {other: entry for entry, other in pairs.items()}
    extra: dict[TranscriptEntry | None, list[Row]] = defaultdict(list)
    before = None
    for entry in b:
        if entry in partners:
            before = partners[entry]
        else:
            extra[before].append(Row(None, entry, "added"))
    rows: list[Row] = []
    waiting = extra[None]
    diverged = False
    latest: dict[tuple[str, str], int] = {}
    for entry in a:
        if (other := pairs.get(entry)) is None:
            rows.append(Row(entry, None, "removed"))
            continue
        # Concurrent tasks may start their steps in any order; within one task, order counts.
        task = entry.step.task, other.step.task
        status: Status = "moved" if other.step.number < latest.get(task, 0) else "same"
        latest[task] = other.step.number
        if _asks_otherwise(entry, other, thorough=not diverged):
            status = "request"
        elif _said(entry.answer.blocks) != _said(other.answer.blocks) or _stored(entry) != _stored(other):
            status = "result"
        diverged = diverged or status != "same"
        rows += [*waiting, Row(entry, other, status)]
        waiting = extra[entry]
    return rows + waiting


def _asks_otherwise(a: TranscriptEntry, b: TranscriptEntry, *, thorough: bool) -> bool:
    """Equal requests may read differently. Ruling that out takes a whole parse, or else equal bytes."""
    if _in_contexts(a.step, b.step, moved=False):
        return True
    if _content(a) == _content(b):
        return False
    if thorough:
        return _in_requests(None, a.step, b.step) is not None
    return _gist(a) != _gist(b) or a.step.body != b.step.body


def _finding(row: Row) -> Finding:
    """Say how the two sides of a row differ."""
    if not (row.a and row.b):
        return Finding(row, f"only {'A' if row.a else 'B'} makes this call")
    if row.status == "moved":
        return Finding(row, "B makes this call earlier")
    if row.status == "request":
        return _in_requests(row, row.a.step, row.b.step) or Finding(row, "the request differs")
    found = _in_blocks(row.a.answer.blocks, row.b.answer.blocks)
    found = found or _as_stored(_stored(row.a), _stored(row.b)) or ("", "")
    return Finding(
        row, "the same request got another " + ("answer" if row.a.step.kind == "model" else "result"), *found
    )


def _in_requests(row: Row | None, a: Step, b: Step) -> Finding | None:
    """Return the most telling difference between two requests, or None if they are equal."""
    if a.target != b.target:
        return Finding(
            row, f"the {'URL' if a.http else 'target'} differs", *Difference((), a.target, b.target).windows()
        )
    one, other = a.body, b.body
    found = []
    if one != other:
        # Readable data drops types, so a tuple that became a list shows only as stored.
        found = differences(plain(one, http=a.http), plain(other, http=b.http), 10_000)
        found = found or differences(parse(one), parse(other), 1)
    if not found and a.label != b.label:
        found = [Difference(("the name",), a.label, b.label)]
    found = found or _in_contexts(a, b, moved=row is not None)
    # Providers make up new ids on every call, which would hide the difference that matters.
    first = min(
        found, key=lambda each: a.kind == "model" and bool(_CALL_IDS & {*each.keys[-1:]}), default=None
    )
    return Finding(row, f"{first.path or 'the request'} differs", *first.windows()) if first else None


def _in_contexts(a: Step, b: Step, *, moved: bool) -> list[Difference]:
    """Return the differences in the fields that both contexts have. A tape of format 1 has none.

    A server or folder that has `moved` is named only where nothing else differs, since it would hide that.
    """
    if a.context == b.context:
        return []
    one, other = contexts.loads(a.context), contexts.loads(b.context)
    return [
        Difference((f"the context's {name}",), field.value, other[name].value)
        for name, field in one.items()
        if name in other and field.value != other[name].value
        if moved or field.mark not in (contexts.MOVABLE, contexts.PATH)
    ]


def _in_blocks(a: list[Block], b: list[Block]) -> tuple[str, str] | None:
    """Return excerpts of the first blocks that differ, or None if none does."""
    left, right = _said(a), _said(b)
    if left == right:
        return None
    at = common_length(left, right)
    one, other = (
        f"{side[at][3]} {side[at][2]}".lstrip() if side[at:] else "(nothing more)" for side in (left, right)
    )
    if one == other:
        one, other = f"{left[at][1]} {one}", f"{right[at][1]} {other}"
    return Difference((), one, other).windows()
