"""Where the calls of a fork go: to this machine's addresses, though its tape has those of the recording.

A call is looked for on the tape with the recorded addresses and folders in the place of this machine's.
"""

from __future__ import annotations

import copy
import json
import os
import re
from collections.abc import Iterable

import orjson

from otel_replay._boundary import Call, Session
from otel_replay._boundary.supplied import supplied
from otel_replay._data import contexts
from otel_replay.tape import Step

_SERVER = "~server"  # the field of a request's context, where its target leaves out the host
_URL = re.compile(
    r"(?:\w[\w+]*://)?(?:[^/@]*@)?([^/?#]*?)(?::(?:80|443))?(/[^?#]*?)?/?(?:[?#].*)?", re.DOTALL
)
_SHORTEST = 8  # a shorter value may stand in a request by chance


def server_of(call: Call) -> tuple[str, int | None]:
    """Return the host and port of a request. Its context has them where its target leaves them out."""
    server = (
        orjson.loads(call.context or b"{}").get(_SERVER) or call.target.partition(" ")[2].partition("/")[0]
    )
    host, _, port = server.rpartition(":")
    return (host, int(port)) if host and port.isdecimal() and server != "::1" else (server, None)


def as_recorded(session: Session, call: Call, unused: Iterable[Step], fork_at: int | None) -> Call:
    """Return the call to look for on the tape: with the recorded addresses, where it has this machine's.

    That is done only if it is then like one of the `unused` steps before the fork.
    """
    pairs = supplied(session).replaced.copy()
    moved = {pair for pair in pairs if all(map(os.path.isabs, pair))}
    pairs -= moved
    if session.tape and session.tape.directory != session.folder:
        moved.add((session.folder, session.tape.directory))
    folders = _spellings(moved, call.body)
    if not (pairs or folders):
        return call
    steps = [step for step in unused if step.kind == call.kind and step.number < (fork_at or step.number + 1)]
    call.headers = list(call.headers)
    twin = copy.copy(call)
    if folders:
        twin.body = _in_recorded_folders(call.body, folders, steps[:2])
    for here, recorded in sorted(pairs, key=lambda pair: -len(pair[0])):
        new, old = (text.encode(errors="replace") for text in (here, recorded))
        if len(new) >= _SHORTEST and new in twin.body and steps:
            body = twin.body.replace(new, old)
            if any(old in step.body for step in steps[:2]) and all(
                step.body != twin.body for step in steps[:2]
            ):
                twin.body = body
        targets = _targets(call, here, recorded) if call.http else ()
        if step := next((step for step in steps if step.target in targets), None):
            twin.target = step.target
            if call.kind == "http":
                twin.name, twin.context = step.name, _with_server_of(step, call)
    return twin


def _spellings(moved: set[tuple[str, str]], body: bytes) -> dict[bytes, bytes]:
    """Return the recorded folder for each present one that a request may name, as it is or in JSON."""
    found = {}
    for pair in sorted(moved):
        if pair[0] != pair[1] and all(map(os.path.basename, pair)):
            for spell in (str, lambda text: json.dumps(text)[1:-1]):
                here, recorded = (spell(text).encode(errors="replace") for text in pair)
                if here in body:
                    found[here] = recorded
    return found


def _in_recorded_folders(body: bytes, folders: dict[bytes, bytes], steps: list[Step]) -> bytes:
    """Exchange each present folder for the recorded one, if one of the `steps` names only that of the two."""
    names = b"|".join(map(re.escape, sorted({*folders, *folders.values()}, key=len, reverse=True)))
    pattern = re.compile(rb"(?:(?<![\w.-])|(?<=\\[nt]))(?:%b)(?![\w-]|\.\w)" % names)
    named = [set(pattern.findall(step.body)) for step in steps]
    moves = {new: old for new, old in folders.items() if any(old in it and new not in it for it in named)}
    return pattern.sub(lambda found: moves.get(found[0], found[0]), body)


def _targets(call: Call, here: str, recorded: str) -> list[str]:
    """Return what the target of a request to the address `here` may have been at the `recorded` one."""
    now, then = _URL.fullmatch(here), _URL.fullmatch(recorded)
    method, _, rest = call.target.partition(" ")
    host, port = server_of(call)
    path = rest[len(rest.partition("/")[0]) :]
    if not (now and then) or now[1] not in (host, f"{host}:{port}") or not path.startswith(now[2] or ""):
        return []
    path = (then[2] or "") + path.removeprefix(now[2] or "")
    return [f"{method} {place}{path}" for place in (then[1], f"{then[1]}:{port}", "")]


def _with_server_of(step: Step, call: Call) -> bytes:
    fields = orjson.loads(call.context or b"{}")
    if _SERVER.encode() not in step.context:
        fields.pop(_SERVER, None)
    else:
        fields.setdefault(_SERVER, server_of(call)[0])
    return contexts.dumps(fields)
