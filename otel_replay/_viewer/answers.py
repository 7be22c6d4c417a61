"""What came back from a step: a model's answer, put together if it was streamed, or a plain result."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from otel_replay._data import http
from otel_replay._data.aws_events import frames
from otel_replay._viewer import memory
from otel_replay._viewer.blocks import Block, blocks, finished
from otel_replay._viewer.values import as_json, as_text, from_json, plain
from otel_replay.tape import Step

_ENDINGS = {
    "cancelled": "cancelled while it waited",
    "left": "closed by the program before its end",
    "open": "still under way when the run ended",
    "lacking": "its result could not be recorded",
}
_LAST_EVENTS = ("message_stop", "message-end", "response.completed", "response.incomplete")
_PAYLOAD = re.compile(rb"^(?:data: ?)?(\{.*)", re.MULTILINE)


@dataclass(slots=True)
class Answer:
    """A step's result: as blocks to read, and as the data that they were read from."""

    blocks: list[Block] = field(default_factory=list)
    head: http.Head | None = None
    data: Any = None  # the body or result; a list of them for a stream, a generator or rows
    streamed: bool = False
    whole: bool = False  # a stream came to its last event, after which clients close it unread


def answer(step: Step) -> Answer:
    """Return what came back from a step, and how the step ended if not normally."""
    found = _response(step) if step.http else _result(step)
    if step.error and step.ending == "error":
        found.blocks.append(Block("", "error", str(step.error)))
    elif step.error and step.error.message:
        found.blocks.append(Block("", "value", step.error.message))  # what a generator returned
    found.blocks += memory.blocks(step)
    if step.ending in _ENDINGS and not (found.whole and step.ending == "left"):
        found.blocks.append(Block("", "stop", _ENDINGS[step.ending]))
    return found


def _result(step: Step) -> Answer:
    values = [plain(part) for part in step.parts if not memory.is_echo(part)]
    found = Answer(data=values[0] if len(values) == 1 else values or None, streamed=len(values) > 1)
    if step.kind == "model":
        found.blocks = _said(values, found.streamed)
    if values and not found.blocks:
        found.blocks = [Block("", "value", as_text(found.data))]
    return found


def _response(step: Step) -> Answer:
    """Read the parts of an HTTP step."""
    if not step.parts:
        return Answer()
    head, body = http.Head.loads(step.parts[0]), http.body(step.parts)
    found = Answer(head=head, data=plain(body, http=True))
    if head.status >= 400:
        found.blocks = [Block("", "error", f"{head.status} {head.reason}".strip() + _complaint(found.data))]
        return found
    if step.kind == "model":
        framed = "eventstream" in head.get("content-type")
        if framed or isinstance(found.data, str):
            events = list(_frames(body) if framed else _lines(body))
            if events:
                found.data, found.streamed = events, True
                last = events[-1].get("type") if isinstance(events[-1], dict) else None
                found.whole = body.rstrip().endswith(b"[DONE]") or last in _LAST_EVENTS
        found.blocks = _said(found.data, isinstance(found.data, list))
    if not found.blocks:
        found.blocks = [Block("", "value", as_text(found.data), str(head.status))]
    return found


def _complaint(data: Any) -> str:
    while isinstance(data, dict) and (inner := data.get("error") or data.get("message")):
        data = inner
    return f": {as_text(data)}" if data else ""


def _lines(body: bytes) -> Iterator[Any]:
    """Server-sent events, or JSON lines. The last may be cut short."""
    for line in _PAYLOAD.finditer(body):
        with suppress(ValueError):
            yield from_json(line[1])


def _frames(body: bytes) -> Iterator[Any]:
    for frame in frames(body):
        with suppress(ValueError):
            event = from_json(frame.event)
            yield {"error": event} if b":exception-type" in frame.headers else event


def _said(data: Any, streamed: bool) -> list[Block]:
    """Nothing, unless it reads as part of a conversation."""
    found = _joined(data) if streamed else blocks(data, "assistant") + _failure(data)
    return finished(found) if any(block.kind != "data" for block in found) else []


def _failure(event: Any) -> list[Block]:
    failed = isinstance(event, dict) and (event.get("error") or event.get("type") == "error")
    return [Block("", "error", _complaint(event).removeprefix(": "))] if failed else []


def _joined(events: list[Any]) -> list[Block]:
    """Put a stream's events together into whole blocks, one choice after another."""
    choices: dict[str, list[tuple[Block, list[str]]]] = {}
    for event in events:
        if not isinstance(event, dict):
            continue
        # Some streams end by giving the whole answer again.
        whole = event.get("response")
        if isinstance(whole, dict) and (said := _said(whole, False)):
            choices = {"0": [(block, [block.text]) for block in said]}
            continue
        several = event.get("choices") or event.get("candidates")
        for choice in several if isinstance(several, list) else [event]:
            index = choice.get("index") if choice is not event and isinstance(choice, dict) else 0
            for fragment in _failure(choice) or _fragments(choice):
                _append(choices.setdefault(as_json(index or 0), []), fragment)
    return [block._replace(text="".join(texts)) for key in sorted(choices) for block, texts in choices[key]]


def _fragments(event: Any) -> list[Block]:
    """Return the bits of text, thought or call that one event of a stream adds."""
    if not isinstance(event, dict):
        return []
    form = str(event.get("type"))
    if form.endswith(".done") or event.get("status") == "completed":
        return []  # it repeats the fragments before it
    if isinstance(delta := event.get("delta"), str):
        if form.endswith("audio.delta"):
            return []
        kind = "call" if "call" in form else "thinking" if "reasoning" in form else "text"
        return [Block("assistant", kind, delta)]
    return [block for block in blocks(event, "assistant") if block.kind != "data"]


def _append(said: list[tuple[Block, list[str]]], fragment: Block) -> None:
    """Add a fragment to the block that it continues, or as a new block."""
    if fragment.kind == "call" and not fragment.name:
        for block, texts in reversed(said):
            if block.kind == "call" and fragment.slot in (block.slot, -1):
                if texts == ["{}"] and fragment.text:  # it was opened with empty arguments
                    texts.clear()
                texts += [fragment.text] if fragment.text else []
                return
    elif fragment.kind in ("text", "thinking") and said and said[-1][0].kind == fragment.kind:
        said[-1][1].append(fragment.text)
        return
    said.append((fragment, [fragment.text]))
