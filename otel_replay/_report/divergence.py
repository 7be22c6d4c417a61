"""What a replay says when the program leaves its tape: what happened, where, and what to do next."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from otel_replay import _codec as codec
from otel_replay._data import contexts, http
from otel_replay._data.difference import ABSENT, Difference, differences, parse, same_json
from otel_replay._data.text import counted, line
from otel_replay._report.hints import hint
from otel_replay.errors import DamagedTape
from otel_replay.tape import Outcome, Step, Tape

_CANDIDATES = 8  # unused steps that are compared with a call, to find the one it was meant to be
_LISTED = 3
_LONGEST = 1450
_LONGEST_CHANGES = 500


class Reason(StrEnum):
    """The way in which a program left its tape. Each member equals the word that the docs give."""

    CHANGED = "changed"  # the tape has a call like this one, with another request
    USED_UP = "used up"  # the tape has this very call, but fewer times
    MISSING = "missing"  # the tape has no call like it
    UNUSED = "unused"  # the program ended without making a recorded call
    OUTCOME = "outcome"  # it returned or raised something else
    PAST_THE_END = "past the end"  # it read further into a stream than the recording did
    ORDER = "order"  # its tasks can't be brought into the recorded order


@dataclass(slots=True)
class Divergence:
    """One departure from the tape. All its text is redacted, short and safe to print.

    `str()` gives the whole report: what happened, where, and what to do next.

    Attributes:
        reason: "changed", "used up", "missing", "unused", "outcome", "past the end" or "order".
        step: The number of the recorded step that it concerns, or of the place where the replay stood.
            It is 0 if it concerns the run as a whole.
        steps: How many steps the tape has.
        name: The call's name, such as "chat gpt-4o" or "tool search".
        site: The place in the user's code, such as "agent.py:41 in plan".
        what: What happened, in a sentence.
        path: The first field that differs, such as "messages[3].content".
        recorded: An excerpt of that field as it was recorded.
        now: An excerpt of that field as it is now.
        other_paths: The further fields that differ.
        hint: A guess at a source that was not recorded, and how to record it. It may be empty.
        why: Why the call could not run live, if the replay would otherwise have let it.
        advice: What to do next.
        in_startup: Whether it came before the run, as the process's start-up was replayed.
        changes: What has changed since the recording, each as a clause: code, packages, files, variables.
    """

    reason: Reason
    step: int = 0
    steps: int = 0
    name: str = ""
    site: str = ""
    what: str = ""
    path: str = ""
    recorded: str = ""
    now: str = ""
    other_paths: tuple[str, ...] = ()
    hint: str = ""
    why: str = ""
    advice: str = ""
    in_startup: bool = False
    changes: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        """Where it happened, such as "at step 7 of 12: chat gpt-4o   (agent.py:41 in plan)"."""
        if self.in_startup:
            place = "in the start-up"
        elif not self.step:
            place = "at its end" if self.reason is Reason.OUTCOME else "from its tape"
        elif self.step > self.steps:
            place = f"after the last of {counted(self.steps, 'step')}" if self.steps else "at its first step"
        else:
            place = f"at step {self.step} of {self.steps}"
        return place + (f": {self.name}" if self.name else "") + (f"   ({self.site})" if self.site else "")

    @property
    def summary(self) -> str:
        """The divergence in one line, as a report lists one that the replay tolerated."""
        place = f"step {self.step} ({self.name}): " if self.step else ""
        both = f': was "{self.recorded}", now "{self.now}"' if self.recorded or self.now else ""
        return place + self.what + both

    def details(self) -> list[str]:
        """Return the lines that say what differs, without the place and the advice."""
        lines = [self.what]
        if self.recorded or self.now:
            lines += [f"  recorded  {self.recorded}", f"  now       {self.now}"]
        if self.other_paths:
            more = ", ..." if len(self.other_paths) > _LISTED else ""
            lines.append(line(f"also: {', '.join(self.other_paths[:_LISTED])}{more}", 120))
        return lines + [text for text in (self.hint, self.why) if text]

    def __str__(self) -> str:
        text = "\n  ".join([f"Replay diverged {self.where}", *self.details()])
        end = f"{since(self.changes)}\n{self.advice}" if self.changes else self.advice
        room = _LONGEST - len(end.encode())
        return f"{text.encode()[:room].decode(errors='ignore')}\n{end}".rstrip()


def since(changes: Sequence[str]) -> str:
    """Return the line that names what has changed since the recording."""
    text = line("; ".join(changes), _LONGEST_CHANGES).encode()[: _LONGEST_CHANGES + 2]
    return f"Since the recording: {text.decode(errors='ignore')}."


def unmatched(tape: Tape, now: Step, unused: list[Step], used: list[Step], why: str = "") -> Divergence:
    """Describe a call that no unused step equals. Both lists have the steps of its own task first."""
    request = _data(now, now.body)
    repeats = sum(_same(step, now) for step in used)
    # An unused step that seems the same is the same request to another server, folder or the like.
    if repeats and not any(_same(step, now) for step in unused):
        found = _at(tape, Reason.USED_UP, now, now.site)
        times = "once" if repeats == 1 else f"{repeats} times"
        found.what = f"this call is used up: it was recorded {times}, and this is call {repeats + 1}"
        found.advice = _to_go_live(now)
    elif nearest := _nearest(now, request, unused):
        found = changed(tape, now, nearest)
        if nearest is not unused[0] and unused[0].task == nearest.task:
            found.what += f" (and {_named(unused[0])} should have come first)"
    else:
        found = _at(tape, Reason.MISSING, now, now.site)
        expected = f"it has {_named(unused[0])} next" if unused else "it has no steps left here"
        found.what = f"this call is missing from the tape: {expected}"
        found.advice = _to_go_live(now)
    if why:
        found.why = line(why, 240)
        found.advice = (
            f"To let it run for real:{_permission(now)}.{_warning(now)}" if _permission(now) else ""
        )
        if found.reason is Reason.CHANGED and now.kind == "tool":
            found.advice += f" To answer it yourself: --replace {found.step}=RESULT."
    return found


def changed(tape: Tape, now: Step, step: Step) -> Divergence:
    """Describe a call that takes the place of `step`, but asks something else."""
    found = _at(tape, Reason.CHANGED, step, now.site)
    request = _data(now, now.body)
    fields = _between(step, now, request)
    _describe(found, tape, request, fields, "the request")
    if not fields and now.kind == "tool" and step.body == now.body:
        found.what = "the tool is called on another object, which the tape has at another step"
    action = "ask the model again" if now.kind == "model" else "make the call for real"
    again = f"To {action}: --fork-at {step.number}{_permission(now)}.{_warning(now)}"
    ordered = "To go on with the recorded answers: --match ordered. " if step.name == now.name else ""
    found.advice = ordered + again
    return found


def left_unused(tape: Tape, steps: Sequence[Step]) -> Divergence:
    """Describe recorded steps that the program never asked for."""
    first, *rest = sorted(steps, key=lambda step: step.number)
    found = _at(tape, Reason.UNUSED, first, f"recorded at {first.site}" if first.site else "")
    found.what = "this step was left unused: the program ended without making the call"
    if rest:
        listed = ", ".join(_named(step) for step in rest[:_LISTED])
        found.what += f"; so were {listed}" if rest[1:] else f"; so was {listed}"
        found.what += f" and {len(rest) - _LISTED:,} more" if rest[_LISTED:] else ""
    found.advice = "If the program is meant to do less now: --match loose."
    return found


def other_outcome(tape: Tape, now: Outcome) -> Divergence:
    """Describe a run that ended otherwise than the recorded one."""
    recorded = tape.outcome or Outcome()
    found = Divergence(Reason.OUTCOME, steps=len(tape))
    if recorded.result is not None and now.result is not None and not (recorded.failed or now.failed):
        old, new = ({"result": _value(result)} for result in (recorded.result, now.result))
        _describe(found, tape, new, differences(old, new), "the result")
    else:
        found.what = "the outcome differs"
        found.recorded, found.now = Difference((), _ending(recorded), _ending(now)).windows()
    found.advice = "To debug it: --pdb." if now.error else "If that is your fix at work: --match loose."
    return found


def simple(tape: Tape, reason: Reason | str, step: Step | None, site: str, text: str) -> Divergence:
    """Describe a departure that one sentence explains."""
    reason = Reason(reason)
    found = _at(tape, reason, step, site) if step else Divergence(reason, 0, len(tape), site=line(site, 100))
    found.what = line(text, 600)
    return found


def _at(tape: Tape, reason: Reason, step: Step, site: str) -> Divergence:
    return Divergence(reason, step.number, len(tape), line(step.label, 80), line(site, 100))


def _describe(found: Divergence, tape: Tape, now: Any, fields: list[Difference], whole: str) -> None:
    """Put into `found` the first of the `fields` that differ, the paths of the rest, and a hint."""
    if not fields:
        found.what = f"{whole} differs in its form alone"
        return
    first = fields[0]
    found.path = first.path
    verb = "is new" if first.recorded is ABSENT else "is gone" if first.now is ABSENT else "differs"
    found.what = f"{line(found.path, 160) or whole} {verb}"
    found.recorded, found.now = first.windows()
    found.other_paths = tuple(field.path for field in fields[1:])
    found.hint = hint(tape, now, first)


def _between(step: Step, now: Step, request: Any) -> list[Difference]:
    """Return the fields in which a call differs from a recorded step."""
    recorded, present = contexts.loads(step.context), contexts.loads(now.context)
    fields = [*differences(_data(step, step.body), request), *contexts.conflicts(recorded, present)]
    if step.target != now.target:
        return [Difference(("URL" if now.http else "target",), step.target, now.target), *fields]
    if not fields and step.name != now.name:
        return [Difference(("name",), step.name, now.name)]
    if fields:
        return fields
    if same_json(step.body, now.body):  # so what has moved could not be paired
        moved = contexts.movable(recorded, present)
        return [
            found for name, old, new in moved for found in differences({name: old.value}, {name: new.value})
        ]
    # Readable data drops types, so a tuple that became a list shows only as stored. Parsing rounds long
    # numbers, so those show only in the text.
    old_text, new_text = (body.decode(errors="backslashreplace") for body in (step.body, now.body))
    return differences(parse(step.body), parse(now.body)) or differences(old_text, new_text)


def _same(step: Step, now: Step) -> bool:
    """Tell whether a call repeats a step, apart from what may have moved."""
    if (step.kind, step.name, step.target) != (now.kind, now.name, now.target):
        return False
    body = step.body
    if len(body) != len(now.body) or not same_json(body, now.body):
        return False
    return not any(contexts.conflicts(contexts.loads(step.context), contexts.loads(now.context)))


def _nearest(now: Step, request: Any, unused: list[Step]) -> Step | None:
    """Return the unused step that the call was most likely meant to be."""
    kin = [step for step in unused if step.kind == now.kind]
    # Only a tool's name says that it is another call. A model's or a URL's is part of the request.
    candidates = [step for step in kin if step.name == now.name] or ([] if now.kind == "tool" else kin)
    return min(candidates[:_CANDIDATES], key=lambda step: len(_between(step, now, request)), default=None)


def _data(step: Step, body: bytes) -> Any:
    return _value(body) if step.kind == "tool" else parse(body)


def _value(stored: bytes) -> Any:
    try:
        return codec.readable(stored)
    except DamagedTape:
        return parse(stored)


def _ending(outcome: Outcome) -> str:
    if outcome.error:
        return f"raised {outcome.error}"
    return "failed" if outcome.failed else "ended without an error"


def _named(step: Step) -> str:
    return f"step {step.number} ({line(step.label, 60)})"


def _permission(now: Step) -> str:
    """Return the option without which a call that may have side effects does not run live."""
    if now.read_only or (now.kind == "model" and not http.lets_provider_act(now.body)):
        return ""
    return f" --live {shlex.quote(line(now.name, 80))}"


def _warning(now: Step) -> str:
    """Return the sentence that has to follow `_permission`."""
    return (
        " That repeats the side effects of this call, and of others of its name." if _permission(now) else ""
    )


def _to_go_live(now: Step) -> str:
    return f"To make this call for real and replay the rest: --match loose{_permission(now)}.{_warning(now)}"
