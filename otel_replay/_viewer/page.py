"""Runs as one HTML file that needs no network.

The tape reaches the page only as JSON, which page.js puts in text nodes. The page's policy lets its
one script and one style sheet run, by their hashes, and forbids all else.
"""

from __future__ import annotations

import base64
import hashlib
import json
import shlex
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

from otel_replay._data.difference import common_prefix
from otel_replay._data.text import inert, line
from otel_replay._viewer import captions
from otel_replay._viewer.blocks import Block
from otel_replay._viewer.comparison import compare
from otel_replay._viewer.requests import WHOLE, Item
from otel_replay._viewer.transcript import SPEAKERS, Transcript, TranscriptEntry
from otel_replay._viewer.values import as_text, duration

_SCRIPTS = ("tape.js", "details.js", "page.js")
_SHARED = 200  # characters in common that make a text worth storing as a change to another


def page(runs: Sequence[tuple[Transcript, str]]) -> str:
    """For one run or two, each with the arguments that name it in a command."""
    pool = _Pool()
    data: dict[str, Any] = {"runs": [pool.run(*run) for run in runs], "speakers": list(SPEAKERS)}
    if len(runs) == 2:
        compared = compare(runs[0][0], runs[1][0])
        rows, first = compared.rows, compared.first
        data["rows"] = [
            [row.a and row.a.step.number, row.b and row.b.step.number, row.status] for row in rows
        ]
        data["endsDiffer"] = len({(transcript.state, *transcript.ending) for transcript, _ in runs}) > 1
        data["first"] = first and {
            "row": first.row and rows.index(first.row),
            "what": first.what,
            "values": [first.a, first.b],
        }
    data |= {"texts": pool.texts, "items": pool.items}
    folder = files(__package__)
    script = "".join(folder.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    style = folder.joinpath("page.css").read_text("utf-8")
    return Template(folder.joinpath("page.html").read_text("utf-8")).substitute(
        script=script,
        style=style,
        script_hash=_hash(script),
        style_hash=_hash(style),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


class _Pool:
    """Holds each text and each message once, and the page refers to them by position."""

    def __init__(self) -> None:
        self.texts: list[str | tuple[int, int, str]] = []  # or an earlier text, how much of it, and the rest
        self.items: list[tuple[int, list[Any]]] = []  # JSON, and what it says
        self._texts: dict[str, int] = {}
        self._items: dict[tuple[str, str], int] = {}
        self._starts: dict[str, str] = {}

    def run(self, transcript: Transcript, where: str) -> dict[str, Any]:
        """Return a run as the page's script reads it."""
        tape = transcript.tape
        return {
            "name": line(tape.name) or "run",
            "trace": tape.trace_id,
            "state": transcript.state,
            "facts": captions.facts(transcript),
            "command": line(shlex.join(tape.command), 2000),
            "forkedFrom": line(tape.forked_from),
            "length": max(tape.end_ns - tape.start_ns, 1) / 1e6,
            "opening": self._blocks(transcript.opening),
            "process": self._blocks(transcript.process),
            "found": self._blocks(transcript.found_last),
            "outputs": self._blocks(transcript.outputs),
            "ending": self._blocks(transcript.ending),
            "steps": [self._step(transcript, entry, where) for entry in transcript.entries],
        }

    def _step(self, transcript: Transcript, entry: TranscriptEntry, where: str) -> dict[str, Any]:
        """Return a step as the page's script reads it."""
        tape, step, answer = transcript.tape, entry.step, entry.answer
        head = answer.head
        lines = [f"{head.status} {head.reason}", *(f"{k}: {v}" for k, v in head.headers)] if head else []
        result = "\n".join(map(as_text, answer.data)) if answer.streamed else as_text(answer.data)
        return {
            "number": step.number,
            "kind": step.kind if step.kind in ("model", "tool") else "other",
            "label": line(step.label),
            "target": self._text(step.target),
            "site": line(step.site, 400),
            "parent": step.parent,
            "depth": entry.depth,
            "start": (step.start_ns - tape.start_ns) / 1e6,
            "length": (step.end_ns - step.start_ns) / 1e6,
            "took": duration(step.end_ns - step.start_ns),
            "at": duration(step.start_ns - tape.start_ns),
            "tokens": captions.tokens(entry.tokens),
            "failed": entry.failed,
            "asked": self._blocks(entry.asked),
            "found": self._blocks(entry.found),
            "context": self._blocks(entry.context),
            "answer": self._blocks(answer.blocks),
            "base": entry.base,
            "fields": [
                (inert(name), self._field(transcript, step.kind, name, value))
                for name, value in entry.fields.items()
            ],
            "head": self._text("\n".join(lines)),
            "result": self._text(result if step.parts else ""),
            "streamed": answer.streamed,
            "fork": line(captions.fork_command(tape, where, step), 2000),
            "forkNote": self._text(captions.fork_note(tape, entry)),
        }

    def _field(self, transcript: Transcript, kind: str, name: str, value: Item | list[range | Item]) -> Any:
        """Return a request's field as indexes into the pool, and ranges of the earlier request."""
        speaks = name if kind == "model" and name in SPEAKERS else ""
        if isinstance(value, Item):
            whole = Item(value.value, as_text(value.value)) if name == WHOLE else value
            return self._item(transcript, speaks, whole)
        return [
            self._item(transcript, speaks, run) if isinstance(run, Item) else (run.start, run.stop)
            for run in value
        ]

    def _item(self, transcript: Transcript, speaks: str, item: Item) -> int:
        if (speaks, item.text) not in self._items:
            self._items[speaks, item.text] = len(self.items)
            self.items.append(
                (self._text(item.text), self._blocks(transcript.said(speaks, item) if speaks else []))
            )
        return self._items[speaks, item.text]

    def _blocks(self, blocks: list[Block]) -> list[Any]:
        return [
            (line(captions.caption(b), 40), b.kind, line(b.name), self._text(b.text), self._text(b.brief))
            for b in blocks
        ]

    def _text(self, raw: str) -> int:
        """Return the index of a text in the pool. One that continues an earlier text is stored as such."""
        if raw not in self._texts:
            self._texts[raw] = len(self.texts)
            earlier = self._starts.get(raw[:_SHARED])
            if earlier is None:
                self.texts.append(_shown(raw))
            else:  # a prompt that grows as one string
                shared = common_prefix(earlier, raw)
                start = _shown(raw[: shared - (raw[shared - 1] == "\r")])
                length = len(start.encode("utf-16-le")) // 2  # as JavaScript counts
                self.texts.append((self._texts[earlier], length, _shown(raw)[len(start) :]))
            if len(raw) > _SHARED:
                self._starts[raw[:_SHARED]] = raw
        return self._texts[raw]


def _shown(text: str) -> str:
    return inert(text.replace("\r\n", "\n"))
