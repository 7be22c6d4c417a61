"""The working and home folders of a recording, and the folders that take their place on replay.

The program is told the recorded ones, since it may put them in a prompt. A path that it then builds under
one of them means the same path under the present one. A test that replays its own recording chose its
folders, and is told those.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from types import FrameType
from typing import Any

from otel_replay._boundary import (
    Patcher,
    Role,
    Scope,
    Session,
    callsite,
    current,
    outcomes,
    untracked,
)
from otel_replay._boundary.session import before_first_event
from otel_replay._boundary.supplied import lasting, supplied
from otel_replay._data.places import inside
from otel_replay._instrumentors.machine.facts import Facts
from otel_replay.tape import Tape

facts = Facts("host")

WORKING, HOME = "working folder", "home folder"
# Libraries that describe the machine to a model. Any other needs the truth, as for the files of native code.
_AGENTS = frozenset(
    """minisweagent sweagent aider smolagents deepagents openhands interpreter gptme crewai agents
    pydantic_ai autogen_agentchat strands jinja2 git""".split()  # noqa: SIM905
)
# These ask for their caller.
_RELAYS = frozenset(
    """otel_replay os posixpath ntpath genericpath pathlib platform
    getpass socket collections functools platformdirs appdirs tempfile""".split()  # noqa: SIM905
)

# By replay, the recorded folders that its program has been told, each with the present one.
told: weakref.WeakKeyDictionary[Session, dict[str, str]] = weakref.WeakKeyDictionary()
_recorded_here: deque[str] = deque(maxlen=256)  # the trace ids of this process's latest recordings


class _Moves:
    """What one replay has worked out about its folders, by the working folder that its run began in."""

    def __init__(self) -> None:
        self.by_folder: dict[str, dict[str, tuple[str, str]]] = {}


def asker() -> callsite.Origin | None:
    """Return the function that asks about the machine, if it is the user's or a library's at work."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        found = callsite.origin(frame)
        if found.package not in _RELAYS and found.name != "multiprocessing.context:BaseContext.cpu_count":
            is_told = found.role is Role.USER or (
                found.role is Role.LIBRARY and not callsite.housekeeping(frame)
            )
            return found if is_told else None
        if found.package == "otel_replay" and not _passes_on(found):
            return None
        frame = frame.f_back
    return None


def _passes_on(ours: callsite.Origin) -> bool:
    """Tell whether a function of ours is part of the call that was patched, and does not ask for itself."""
    module, _, function = ours.name.removeprefix("otel_replay.").partition(":")
    if module.startswith("_instrumentors.files."):
        return function in ("_getcwd", "perform") or module.endswith(".calls")
    return module.startswith(("_instrumentors.machine.", "_boundary.patching", "_boundary.faults"))


def describes_machine(found: callsite.Origin | None) -> bool:
    """Tell whether that function is the user's or an agent's, and so is told the recorded machine."""
    return found is not None and (found.role is Role.USER or found.package in _AGENTS)


def moved(session: Session) -> list[tuple[str, str]]:
    """Return each recorded folder that is another one here, with that one."""
    return list(_moves(session).values())


def present(session: Session, path: str) -> str:
    """Return the path that is meant here by an absolute one, which may be built on a recorded folder."""
    pairs = list(told.get(lasting(session), {}).items())
    if not pairs:
        return path
    stay = [(folder, folder) for folder in (sys.prefix, sys.base_prefix, *(now for _, now in pairs))]
    return _move(path, [*stay, *pairs])


def as_recorded(path: str, which: str = WORKING) -> str:
    """Return a path under one of the present folders as the calling code is to be told it."""
    scope = current()
    if scope is None or scope.live or which not in (moves := _moves(scope.session)):
        return path
    then, now = moves[which]
    if not describes_machine(asker()):
        return path
    told.setdefault(lasting(scope.session), {})[then] = now
    if _chose_its_folders(scope.session):
        supplied(scope.session).replaced.add((now, then))  # so that a request which names it still matches
        return path
    return _move(path, [(now, then)])


def _chose_its_folders(session: Session) -> bool:
    """Tell whether the tape was recorded by the marked test or the very process that replays it."""
    tape = session.tape
    return session.surroundings.own_environment or (tape is not None and tape.trace_id in _recorded_here)


def _move(path: str, pairs: list[tuple[str, str]]) -> str:
    """Exchange the longest folder that `path` lies in for its counterpart."""
    around = [pair for pair in pairs if inside(path, pair[0])]
    old, new = max(around, key=lambda pair: len(pair[0]), default=("", ""))
    return new + path[len(old) :]


def _moves(session: Session) -> dict[str, tuple[str, str]]:
    """Return the recorded and the present folder, of those that have moved."""
    if not (
        session.replaying and session.tape and session.has_inputs("host") and session.has_inputs("files")
    ):
        return {}
    known = lasting(session).state(_Moves).by_folder
    if session.folder not in known:
        with untracked():
            recorded, now_at = (
                facts.recorded(session),
                {WORKING: session.folder, HOME: os.path.expanduser("~")},
            )
            known[session.folder] = {
                which: (then, now)
                for which, now in now_at.items()
                if (then := recorded.get(which))
                and _can_move(then, now, session.tape)
                # Native code that `allow` lets write would take the recorded name at its word.
                and not supplied(session).allows_effects
            }
    return known[session.folder]


def _can_move(then: str, now: str, tape: Tape) -> bool:
    """Tell whether paths under the folder `then` can be taken to mean the folder `now`.

    If this process's own code lies there, such a path may well mean what it says. It is then moved only
    if the run could not be repeated otherwise, because it put out the folder's name.
    """
    is_plain = all(
        os.path.isabs(it) and os.path.normpath(it) == it != os.path.dirname(it) for it in (then, now)
    )
    if then == now or not is_plain:
        return False
    entries = [entry for entry in (*sys.argv[:1], *sys.path) if os.path.isabs(entry)]
    if all(_move(entry, [(now, now), (then, "")]) == entry for entry in entries):
        return True
    result = tape.outcome.result if tape.outcome else None
    put_out = [result or b"", *(each.content.encode(errors="replace") for each in tape.outputs)]
    name = then.encode(errors="replace")
    return any(name in each for each in put_out) or any(name in step.body for step in tape.steps)


def install(patch: Patcher) -> None:
    """Put both folders on every tape."""
    patch.listen(before_first_event, _note)
    patch.listen(outcomes.before_outputs, _keep_for_fork)


def _note(scope: Scope) -> None:
    _recorded_here.append(scope.session.trace_id)
    facts.note(scope, WORKING, scope.session.folder)
    facts.note(scope, HOME, os.path.expanduser("~"))


def _keep_for_fork(session: Session) -> None:
    """Give a fork's tape the folders that its program was told."""
    for which, (then, now) in _moves(session).items():
        facts.note(Scope(session), which, now if _chose_its_folders(session) else then)


def here(path: Any) -> Any:
    """Return a path as it is meant here. What has not moved comes back as the same object."""
    scope = current()
    if (
        scope is None
        or not isinstance(path, str | os.PathLike)
        or not isinstance(text := os.fspath(path), str)
    ):
        return path
    found = present(scope.session, text)
    return path if found == text else found
