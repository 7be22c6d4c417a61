"""The words that the terminal and the page both put around a tape's content."""

from __future__ import annotations

import re
import shlex

from otel_replay._data.programs import Program, program_of
from otel_replay._data.text import counted, line
from otel_replay._storage.sources.names import parse_trace
from otel_replay._viewer.blocks import Block
from otel_replay._viewer.transcript import Transcript, TranscriptEntry
from otel_replay._viewer.values import duration, moment
from otel_replay.tape import OutputKind, RunKind, Step, Tape

_CAPTIONS = {
    "call": "calls",
    "thinking": "thinking",
    "error": "error",
    "stop": "stopped",
    "value": "returned",
    "changed": "changed",
    "argument": "given",
    "setting": "settings",
    "history": "request",
    "context": "context",
    "gap": "gap",
    "input": "found",
    "start-up": "start-up",
    "code": "code",
    "packages": "packages",
    OutputKind.STDOUT: "printed",
    OutputKind.FILE: "file",
    OutputKind.EXCEPTION: "handled",
}


def caption(block: Block) -> str:
    return _CAPTIONS.get(block.kind, block.role)


def wording(block: Block, *, brief: bool) -> str:
    """Return a block's text with its name, in the short form if `brief` and it has one."""
    text = block.brief if block.brief and (brief or not block.text) else block.text
    if block.kind == "call":
        return f"{block.name} {text}"
    if block.kind == "media":
        return f"<{text}>"
    if block.kind == "value" and block.name:
        return f"{block.name} {text}"  # an HTTP status
    return f"{block.name}: {text}" if block.name else text


def tokens(used: tuple[int, int] | None) -> str:
    return f"{used[0]:,} in, {used[1]:,} out" if used else ""


def facts(transcript: Transcript) -> list[str]:
    tape = transcript.tape
    found = [moment(tape.start_ns), duration(tape.end_ns - tape.start_ns), counted(len(tape), "step")]
    return [*found, f"tokens {tokens(transcript.tokens)}"] if transcript.tokens else found


def address(tape: Tape, trace: str, source: str | None) -> str:
    """The arguments that name this run again, quoted for a shell, from those that the user gave."""
    name = parse_trace(trace)
    if name.link or name.file not in (None, "-"):
        words = [trace]
    else:
        # A trace that passes through several services holds a run for each.
        words = [f"{tape.trace_id}:{tape.run_id}" if name.run or tape.kind is RunKind.SPAN else tape.trace_id]
    if source and source != "-" and name.file is None:
        words += ["--from", source.partition("?")[0] if "://" in source else source]
    return shlex.join(re.sub(r"://[^/]*@", "://", word) for word in words)  # a page gets passed around


def fork_command(tape: Tape, where: str, step: Step) -> str:
    return f"otel-replay replay {where} --fork-at {step.number} {_program(tape)[0]}".rstrip()


def _program(tape: Tape) -> tuple[str, str]:
    """Return the arguments with which the user has to name the program, and a note that explains them."""
    program = program_of(tape)
    if program is Program.KNOWN:
        return "", ""
    if program is Program.WEB_APPLICATION:
        return "--entry MODULE:APP", "Put your web application in place of MODULE:APP."
    return "-- COMMAND", "Put your program's command in place of COMMAND."


def fork_note(tape: Tape, entry: TranscriptEntry) -> str:
    """Return what the user has to add to the command that forks at this step."""
    notes = [_program(tape)[1]]
    options: list[str] = []
    tool = entry.inside
    while tool and len(options) < 16:
        options, tool = ["--step-into", tool.step.name, *options], tool.inside
    if options:
        notes.append(f"Add {line(shlex.join(options), 2000)} to reach this step inside its tool.")
    if not entry.step.read_only and entry.step.kind != "model":
        live = line(shlex.join(["--live", entry.step.name]), 2000)
        notes.append(f"Add {live} to run this call for real, side effects and all.")
    return " ".join(notes).strip()
