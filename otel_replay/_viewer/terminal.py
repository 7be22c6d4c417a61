"""Runs as lines for a terminal. Every piece of a tape passes through `inert` or `line`; none is markup."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import textwrap
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, islice

import click
from click import style

from otel_replay._data.text import counted, inert, line
from otel_replay._viewer import captions
from otel_replay._viewer.blocks import Block
from otel_replay._viewer.comparison import Comparison, Row
from otel_replay._viewer.transcript import Transcript, TranscriptEntry
from otel_replay._viewer.values import as_text, duration, plain
from otel_replay.tape import Tape

# No magenta, which many themes draw much like the red of an error.
_COLOURS = {
    **dict.fromkeys(["system", "developer", "user"], "green"),
    **dict.fromkeys(["assistant", "calls"], "bright_blue"),
    "returned": "cyan",
    "error": "red",
    **dict.fromkeys(["stopped", "gap"], "yellow"),
}
_QUIET = ("setting", "context", "history", "thinking", "input", "start-up", "code", "packages")
_SIGNS = {
    "same": (" ", None, ""),
    "request": ("~", "yellow", "request differs"),
    "result": ("~", "yellow", "result differs"),
    "moved": ("~", "yellow", "out of order"),
    "removed": ("-", "red", "only in A"),
    "added": ("+", "green", "only in B"),
}
_CAPTION = 11  # columns
_LINES = 4  # of one message, unless all is asked for
_BLOCKS = 16  # of one request, likewise
_INPUTS = 4  # between two steps, likewise
_AROUND = 2  # equal steps shown around a difference


def emit(lines: Iterable[str]) -> None:
    colour = False if os.environ.get("NO_COLOR") else True if os.environ.get("FORCE_COLOR") else None
    encoding = sys.stdout.encoding or "utf-8"
    rest = iter(lines)
    while batch := list(islice(rest, 500)):
        click.echo("\n".join(batch).encode(encoding, "replace").decode(encoding), color=colour)


def width() -> int:
    return max(60, min(shutil.get_terminal_size((100, 24)).columns, 140))


def fit(text: str, columns: int) -> str:
    """Return `text` as one inert line of exactly that many columns, padded or cut."""
    text = line(text, 4 * columns + 8)
    ends = list(accumulate(map(_columns, text), initial=0))
    if ends[-1] <= columns:
        return text + " " * (columns - ends[-1])
    kept = bisect_right(ends, columns - 1) - 1
    return text[:kept] + " " * (columns - 1 - ends[kept]) + "…"


def _columns(character: str) -> int:
    """Return how many columns a terminal gives a character."""
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):  # accents, joiners and the like
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def dim(text: str) -> str:
    return style(text, dim=True)


def state(text: str) -> str:
    return style(text, {"ok": "green", "failed": "red"}.get(text.strip(), "yellow"), bold=True)


def run(transcript: Transcript, where: str, *, full: bool = False, timeline: bool = False) -> Iterator[str]:
    """Yield the lines that show a whole run. `where` is how the user names it in a command."""
    tape, columns = transcript.tape, width()
    margin = len(str(tape.steps[-1].number if tape.steps else 0)) + 2
    yield from _title(transcript)
    if transcript.opening:
        yield from ["", *_blocks(transcript.opening, margin, columns, full)]
    for entry in transcript.entries:
        if not timeline:
            yield from _inputs(entry.found, margin, columns, full)
        if not timeline or entry is transcript.entries[0]:
            yield ""
        yield _heading(entry, tape, margin, columns)
        if not timeline:
            indent = margin + 2 * min(entry.depth, 6)
            context = entry.context if full or entry.step.kind != "model" else []  # it repeats at each turn
            yield from _blocks(_request(entry, full) + context + entry.answer.blocks, indent, columns, full)
    if not timeline:
        yield from _inputs(transcript.found_last, margin, columns, full)
    if transcript.outputs and not timeline:
        yield from ["", *_blocks(_shortened(transcript.outputs, full), margin, columns, full)]
    yield ""
    yield f"{state(transcript.state)} after {duration(tape.end_ns - tape.start_ns)}"
    yield from _blocks(transcript.ending, margin, columns, full)
    if not timeline and (process := transcript.process):
        yield from ["", *_blocks(process, margin, columns, full)]
    if transcript.entries and not (full or timeline):
        yield from ["", dim(f"One step in full: otel-replay show {line(where, 1000)} --step N")]


def step(transcript: Transcript, entry: TranscriptEntry, where: str | None) -> Iterator[str]:
    """Yield the lines that show one step in full, and how to fork at it unless `where` is None."""
    tape, columns, this = transcript.tape, width(), entry.step
    yield _heading(entry, tape, len(str(this.number)) + 2, columns)
    about = {
        "called at": this.site,
        "started": f"{duration(this.start_ns - tape.start_ns)} into the run",
        "inside": f"step {this.parent}" if this.parent else "",
        "context": "  ·  ".join(captions.wording(block, brief=False) for block in entry.context),
    }
    yield from (f"  {dim(name.ljust(_CAPTION))}{line(text, 400)}" for name, text in about.items() if text)
    yield from ["", f"{style('Request', bold=True)}  {line(this.target, 4000)}".rstrip()]
    yield from _verbatim(plain(this.body, http=this.http))
    head = entry.answer.head
    status = line(f"{head.status} {head.reason}") if head else ""
    yield from ["", f"{style('Response' if this.http else 'Result', bold=True)}  {status}".rstrip()]
    yield from (dim(f"  {line(f'{name}: {value}', 4000)}") for name, value in (head.headers if head else ()))
    if entry.answer.streamed:
        yield from (text for event in entry.answer.data for text in _verbatim(as_text(event)))
    elif this.parts:
        yield from _verbatim(entry.answer.data)
    if read := [block for block in entry.answer.blocks if block.kind != "value" or this.error]:
        yield from ["", *_blocks(read, 2, columns, True)]
    if where is None:
        return
    yield from [
        "",
        style("Fork here", bold=True),
        f"  {line(captions.fork_command(tape, where, this), 2000)}",
    ]
    yield from (dim(f"  {text}") for text in _wrapped(captions.fork_note(tape, entry), columns - 2) if text)


def comparison(
    a: Transcript, b: Transcript, compared: Comparison, *, everything: bool = False
) -> Iterator[str]:
    """Yield the lines that set two runs side by side, and then their first divergence."""
    for side, transcript in (("A", a), ("B", b)):
        tape = transcript.tape
        name = f"{line(tape.name, 60)}  {state(transcript.state)}  {counted(len(tape), 'step')}"
        yield f"{style(side, bold=True)}  {dim(tape.trace_id)}  {name}"
    yield ""
    rows, first = compared.rows, compared.first
    if first is None and not everything:
        yield "The runs are the same: every request, every result, and the outcome."
        return
    digits = max(
        len(str(transcript.tape.steps[-1].number)) if transcript.entries else 1 for transcript in (a, b)
    )
    changed = [at for at, row in enumerate(rows) if row.status != "same"]
    near = {at + offset for at in changed for offset in range(-_AROUND, _AROUND + 1)}
    yield dim(f"  {'A':>{digits}}  {'B':>{digits}}")
    for shown, group in groupby(enumerate(rows), lambda pair: everything or pair[0] in near):
        stretch = [row for _, row in group]
        if shown or len(stretch) == 1:
            yield from (_row(row, digits, first is not None and row is first.row) for row in stretch)
        else:
            yield dim(f"  {'':{2 * digits + 4}}… {len(stretch):,} equal steps")
    if first is None:
        return
    place = ""
    if first.row and (entry := first.row.a or first.row.b):
        place = f" at step {entry.step.number} of {'A' if first.row.a else 'B'}: {line(entry.step.label, 80)}"
        place += dim(f"   ({line(entry.step.site, 100)})") if entry.step.site else ""
    yield from ["", style("First divergence", bold=True) + place, f"  {first.what}"]
    if first.a or first.b:
        yield from [f"    {style('A', 'red')}  {first.a}", f"    {style('B', 'green')}  {first.b}"]


def _row(row: Row, digits: int, first: bool) -> str:
    sign, colour, meaning = _SIGNS[row.status]
    numbers = "  ".join(f"{entry.step.number if entry else '':>{digits}}" for entry in (row.a, row.b))
    labels = dict.fromkeys(entry.step.label for entry in (row.a, row.b) if entry)
    text = f"{sign} {numbers}  {fit(' / '.join(labels), 40)}  {meaning}".rstrip()
    return style(text, colour, bold=first) if colour else text


def _title(transcript: Transcript) -> Iterator[str]:
    tape = transcript.tape
    yield f"{style(line(tape.name) or 'run', bold=True)}  {state(transcript.state)}  {dim(tape.trace_id)}"
    yield dim(" · ".join(captions.facts(transcript)))
    if tape.command:
        yield dim(f"$ {line(shlex.join(tape.command), 400)}")
    if tape.forked_from:
        yield dim(f"forked from {line(tape.forked_from)}")


def _heading(entry: TranscriptEntry, tape: Tape, margin: int, columns: int) -> str:
    """Return a step's first line: its number, label, place on the timeline, duration and tokens."""
    this = entry.step
    colour = "red" if entry.failed else "bright_blue" if this.kind == "model" else "cyan"
    used = captions.tokens(entry.tokens) or ("failed" if entry.failed else "")
    room = columns - margin - 32
    track = room * 2 // 5
    label = fit("  " * min(entry.depth, 6) + this.label, room - track - 1)
    whole = max(tape.end_ns - tape.start_ns, 1)
    start = min(max((this.start_ns - tape.start_ns) * track // whole, 0), track - 1)
    length = min(max(round((this.end_ns - this.start_ns) * track / whole), 1), track - start)
    bar = dim("·" * start) + style("━" * length, colour) + dim("·" * (track - start - length))
    took = f"{duration(this.end_ns - this.start_ns):>9}"
    number = style(f"{this.number:>{margin - 2}}", bold=True)
    return f"{number}  {style(label, colour, bold=True)} {bar}{took}" + (dim(f"  {used}") if used else "")


def _inputs(found: list[Block], indent: int, columns: int, full: bool) -> Iterator[str]:
    """Yield a line for each of the inputs between two steps, or unless `full` for the first few."""
    if len(found) > _INPUTS and not full:
        found = [*found[: _INPUTS - 1], Block("", "input", f"… {len(found) - _INPUTS + 1:,} more")]
    if found:
        yield ""
    for at, block in enumerate(found):
        text = line(block.text, 4000 if full else columns - indent - _CAPTION)
        yield f"{'':{indent}}{dim(('' if at else captions.caption(block)).ljust(_CAPTION) + text)}"


def _request(entry: TranscriptEntry, full: bool) -> list[Block]:
    """Return what a step asked, shortened in the middle unless `full`."""
    asked = entry.asked
    # A step's name leaves out the query, and a model's target says nothing new.
    if entry.step.kind != "model" and entry.step.target.partition("?")[2]:
        asked = [Block("", "argument", "?" + entry.step.target.partition("?")[2]), *asked]
    return _shortened(asked, full, "history")


def _shortened(blocks: list[Block], full: bool, kind: str = "") -> list[Block]:
    """Unless `full`, put a block of that `kind` in place of the middle of a long list."""
    if full or len(blocks) <= _BLOCKS:
        return blocks
    skipped = Block("", kind, f"… {len(blocks) - _BLOCKS + 1:,} more")
    return [*blocks[: _BLOCKS // 2 - 1], skipped, *blocks[-_BLOCKS // 2 :]]


def _blocks(blocks: list[Block], indent: int, columns: int, full: bool) -> Iterator[str]:
    """Yield each block's text beside its caption, wrapped, and clipped unless `full`."""
    room = max(columns - indent - _CAPTION, 30)
    for block, text in _texts(blocks, full):
        name = captions.caption(block)
        lines = _wrapped(text, room) if full else _clipped(text, room)
        quiet = block.kind in _QUIET or (block.kind == "result" and block.brief and not full)
        label = style(fit(name, _CAPTION - 1), _COLOURS.get(name), dim=name not in _COLOURS) + " "
        for shown in lines:
            painted = style(shown, "red") if block.kind == "error" else dim(shown) if quiet else shown
            yield f"{'':{indent}}{label}{painted}".rstrip()
            label = " " * _CAPTION


def _texts(blocks: list[Block], full: bool) -> Iterator[tuple[Block, str]]:
    """Arguments share a line, and so do settings and the fields of a context."""
    for kind, group in groupby(blocks, lambda block: block.kind):
        texts = [(block, captions.wording(block, brief=not full)) for block in group]
        if kind in ("argument", "setting", "context") and not full:
            yield texts[0][0], "  ·  ".join(text[:1000] for _, text in texts)
        else:
            yield from texts


def _clipped(text: str, room: int) -> list[str]:
    most = _LINES * room
    lines = [each for each in _wrapped(text[: most + 1], room) if each] or [""]
    if len(text) <= most and len(lines) <= _LINES:
        return lines
    rest = f" … ({len(text):,} characters)"
    return [*lines[: _LINES - 1][: len(lines) - 1], lines[:_LINES][-1][: room - len(rest)] + rest]


def _wrapped(text: str, room: int) -> list[str]:
    lines = []
    for each in inert(text.replace("\r\n", "\n")).expandtabs(4).split("\n"):
        # textwrap takes quadratic time over one long word, such as an image in base64.
        for start in range(0, len(each) or 1, 20_000):
            part = each[start : start + 20_000]
            lines += [part] if len(part) <= room else textwrap.wrap(part, room, break_on_hyphens=False)
    return lines


def _verbatim(value: object) -> Iterator[str]:
    text = as_text(value, indent=2)
    return (f"  {each}" for each in inert(text).split("\n") if text)
