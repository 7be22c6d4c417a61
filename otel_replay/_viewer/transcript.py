"""A tape as a conversation: for each step, only what its request added, and what came back."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from otel_replay._data import code, contexts
from otel_replay._data.difference import common_prefix
from otel_replay._data.text import counted
from otel_replay._viewer.answers import Answer, answer
from otel_replay._viewer.blocks import Block, blocks, finished
from otel_replay._viewer.requests import DIALOGUES, WHOLE, Item, ParsedRequest, Requests, elements, left_out
from otel_replay._viewer.values import as_json, as_text, plain, tidy
from otel_replay.tape import Note, Step, Tape

# The fields of a request that hold its conversation, in reading order, and who speaks if they don't say.
SPEAKERS = {
    **dict.fromkeys(["system", "instructions", "systemInstruction", "system_instruction"], "system"),
    "preamble": "system",
    **dict.fromkeys(["chat_history", "messages", "contents", "input", "message", "prompt"], "user"),
    "inputText": "user",
}
_UNSHOWN = ("model", "stream", "stream_options", "anthropic_version")
_LONG = 200  # characters of repeated text that are worth leaving out


@dataclass(slots=True, eq=False)
class TranscriptEntry:
    """One step as people read it."""

    step: Step
    asked: list[Block]
    answer: Answer
    inside: TranscriptEntry | None  # the tool that made this step
    depth: int  # how many tools it is inside
    base: int  # the earlier step whose request this one goes on from
    fields: dict[str, Item | list[range | Item]]  # the request; a range is of that field in `base`
    found: list[Block] = field(default_factory=list)  # the inputs between the step before and this one

    @property
    def context(self) -> list[Block]:
        """What else tells the call from others, such as its working folder or its database."""
        fields = contexts.loads(self.step.context)  # a dict there holds only checksums
        return [
            Block("", "context", as_text(field.value), name)
            for name, field in fields.items()
            if not isinstance(field.value, dict)
        ]

    @property
    def failed(self) -> bool:
        return any(block.kind == "error" for block in self.answer.blocks)

    @property
    def tokens(self) -> tuple[int, int] | None:
        """In and out. A back end may have turned the numbers into strings."""
        sides = [str(self.step.attributes.get(f"gen_ai.usage.{side}_tokens")) for side in ("input", "output")]
        read, written = (int(side) if side.isdecimal() and len(side) < 12 else 0 for side in sides)
        return (read, written) if read or written else None


@dataclass(slots=True)
class Transcript:
    """A whole tape as people read it: how the run began, an entry for each step, and how it ended."""

    tape: Tape
    entries: list[TranscriptEntry] = field(default_factory=list)
    found_last: list[Block] = field(default_factory=list)  # the inputs after the last step
    _said: dict[tuple[str, Item], list[Block]] = field(default_factory=dict)

    @property
    def state(self) -> str:
        outcome = self.tape.outcome
        return "unfinished" if outcome is None else "failed" if outcome.failed else "ok"

    @property
    def tokens(self) -> tuple[int, int] | None:
        used = [tokens for entry in self.entries if (tokens := entry.tokens)]
        return (sum(read for read, _ in used), sum(written for _, written in used)) if used else None

    @property
    def opening(self) -> list[Block]:
        """What the run was started with."""
        arguments, request = self._note(Note.ARGUMENTS), self._note(Note.REQUEST)
        given = {name: as_json(value) for name, value in arguments.items()}
        if request:
            given["request"] = f"{request.get('method')} {request.get('target')}"
            given["body"] = self._body(Note.REQUEST_BODY)
        return [Block("", "argument", text, name) for name, text in given.items() if text]

    @property
    def process(self) -> list[Block]:
        """Which code made the run, and what its process did as it started."""
        named = code.recorded(self.tape)
        state = {True: " with uncommitted changes", False: ", clean", None: ""}[named.dirty]
        parts = [
            named.version and f"version {named.version}",
            named.commit and f"commit {named.commit}{state}",
        ]
        text = "  ·  ".join(filter(None, [*parts, f"Python {self.tape.python}" if named.packages else ""]))
        packages = ", ".join(f"{name} {version}" for name, version in named.packages.items())
        startup = str(self.tape.startup or "")
        found = [Block("", "start-up", startup), Block("", "code", text), Block("", "packages", packages)]
        return [block for block in found if block.text]

    @property
    def outputs(self) -> list[Block]:
        """What the program put out beside its steps and its result."""
        return [
            Block("", each.kind.value, each.content, each.name)
            for each in self.tape.outputs
            if each.content or each.name
        ]

    @property
    def ending(self) -> list[Block]:
        """How the run ended, and what its tape lacks."""
        found = [Block("", "gap", what) for what in self.tape.gaps]
        if status := self._note(Note.RESPONSE).get("status"):
            found.append(Block("", "value", self._body(Note.RESPONSE_BODY), str(status)))
        outcome = self.tape.outcome
        if outcome is None:
            found.append(Block("", "stop", "the run is still going, or its process was killed"))
        elif outcome.error:
            found.append(Block("", "error", str(outcome.error)))
        elif outcome.result is not None:
            found.append(Block("", "value", as_text(plain(outcome.result))))
        return found

    def _note(self, name: Note) -> dict[str, Any]:
        note = plain(self.tape.notes.get(name, b"{}"))
        return note if isinstance(note, dict) else {}

    def _body(self, name: Note) -> str:
        return as_text(plain(self.tape.notes.get(name, b""), http=True))

    def said(self, name: str, item: Item) -> list[Block]:
        """What one message, or one field of a model's request, says."""
        if (name, item) not in self._said:
            value = item.value if isinstance(item.value, list) else [item.value]
            found = finished(blocks(value, SPEAKERS[name])) if item.value else []
            if len(found) > 1 and all(block.kind == "data" for block in found):  # token ids, say
                found = [Block(SPEAKERS[name], "data", item.text)]
            if SPEAKERS[name] == "system":  # Gemini's has the role "user"
                found = [block._replace(role="system") for block in found]
            self._said[name, item] = found
        return self._said[name, item]


def read(tape: Tape) -> Transcript:
    """Return the transcript of a tape."""
    transcript, requests = Transcript(tape), Requests()
    entries: dict[int, TranscriptEntry] = {}
    answered: set[Block] = set()
    returned: dict[str, int] = {}
    for step in tape:
        request, result = requests.read(step), answer(step)
        if step.kind == "model":
            asked = _settings(request) + _conversation(transcript, request, answered, returned)
            answered.update(result.blocks)
        else:
            asked = _arguments(request)
            returned.update((tidy(block.text), step.number) for block in result.blocks)
        inside = entries.get(step.parent)
        depth = inside.depth + 1 if inside else 0
        fields = {n: v if isinstance(v, Item) else request.runs[n] for n, v in request.fields.items()}
        entries[step.number] = TranscriptEntry(step, asked, result, inside, depth, request.base, fields)
    transcript.entries = list(entries.values())
    _place_inputs(transcript)
    return transcript


def _place_inputs(transcript: Transcript) -> None:
    """Put each input that has a caption before the step that came next. A repeat there is left out."""
    numbers = [entry.step.number for entry in transcript.entries]
    placed: defaultdict[int, dict[Block, None]] = defaultdict(dict)
    for found in transcript.tape.inputs:
        if found.caption:
            placed[bisect_right(numbers, found.after)][Block("", "input", found.caption)] = None
    for at, entry in enumerate(transcript.entries):
        entry.found = list(placed.get(at, ()))
    transcript.found_last = list(placed.get(len(numbers), ()))


def _conversation(
    transcript: Transcript, request: ParsedRequest, answered: set[Block], returned: dict[str, int]
) -> list[Block]:
    """Return what a model's request says that is new since the request that it goes on from."""
    found = []
    for name in SPEAKERS:
        now, before = request.fields.get(name), request.before.get(name)
        if isinstance(now, list):
            new, gone = [run for run in request.runs[name] if isinstance(run, Item)], left_out(request, name)
        elif now and (now is not before or SPEAKERS[name] != "system"):
            new, gone = [now], [before] if isinstance(before, Item) and before is not now else []
        else:
            continue
        again = set(new)
        # A message may be spelled anew and say the same, as when a cache marker moves on.
        old = Counter(block for item in gone if item not in again for block in transcript.said(name, item))
        added = []
        for block in (block for item in new for block in transcript.said(name, item)):
            if old[block]:
                old[block] -= 1
            elif block not in answered or not request.base:
                added.append(block)
        dropped = [block for block in old if old[block]]
        kept = len(elements(before)) - len(gone)
        if dropped and kept > len(gone):
            change = f"leaves out or rewrites {counted(len(gone), 'message')} of step {request.base}"
            found.append(Block("", "history", "", brief=change))
        if isinstance(now, list) and not added and name in DIALOGUES:  # a retry, or a fresh start
            found.append(
                Block("", "history", "", brief=f"adds nothing to step {request.base}; it ends with:")
            )
            added = transcript.said(name, now[-1])
        found += [_shortened(block, dropped, returned, request.base) for block in added]
    return found


def _shortened(block: Block, dropped: list[Block], returned: dict[str, int], base: int) -> Block:
    """Give a block a brief form if it repeats a step's result or the start of an earlier prompt."""
    if block.kind == "result" and block.text in returned:
        return block._replace(brief=f"the result of step {returned[block.text]}")
    # A prompt that grows, or has the time in it, is shown from where it changes.
    like = next((old for old in dropped if old[:2] == block[:2]), None)
    if like and (shared := common_prefix(like.text, block.text)) >= _LONG:
        start = max(block.text.rfind("\n", shared - 80, shared) + 1, 0) or shared - 40
        return block._replace(brief=f"(as in step {base}, then) {block.text[start:]}")
    return block


def _settings(request: ParsedRequest) -> list[Block]:
    """The other fields, where they differ from those of the request before."""
    found = []
    for name, value in request.fields.items():
        if name in SPEAKERS or name in _UNSHOWN or value == request.before.get(name):
            continue
        data = value.value if isinstance(value, Item) else [item.value for item in value]
        offered = ", ".join(_names(data)) if name in ("tools", "functions", "toolConfig") else ""
        found.append(Block("", "argument" if name == WHOLE else "setting", as_text(data), name, offered))
    return found


def _names(node: Any, depth: int = 0) -> list[str]:
    if isinstance(node, dict) and isinstance(name := node.get("name"), str):
        return [name]
    inside = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    found = [name for each in inside if depth < 4 for name in _names(each, depth + 1)]
    return found or ([str(node["type"])] if isinstance(node, dict) and "type" in node else [])


def _arguments(request: ParsedRequest) -> list[Block]:
    """Return the request of a step that is no model call, as a block for each field."""
    found = []
    for name, value in request.fields.items():
        if isinstance(value, Item):
            found.append(Block("", "argument", as_text(value.value) if name == WHOLE else value.text, name))
            continue
        texts = [
            f"({counted(len(run), 'item')} as before)"
            if isinstance(run, range) and len(run) > 4
            else ", ".join(item.text for item in elements(request.before[name])[run.start : run.stop])
            if isinstance(run, range)
            else run.text
            for run in request.runs[name]
        ]
        found.append(Block("", "argument", f"[{', '.join(texts)}]", name))
    return found
