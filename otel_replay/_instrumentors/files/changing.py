"""Records how each change to a file ended, and has it end the same way on any disk.

Before a replay makes a change, its overlay gets what the recording found at those paths.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from otel_replay._boundary import Original, Scope, untracked
from otel_replay._data.system import native_os
from otel_replay._instrumentors.files import live, own, reading
from otel_replay._instrumentors.files.answers import ALTER, Answer, Held, Question, status_of
from otel_replay._instrumentors.files.findings import Look, look, stamp
from otel_replay._instrumentors.files.folders import parent_of
from otel_replay._instrumentors.files.looks import Asker

_LARGEST_STAND_IN = 1 << 36


class Change(NamedTuple):
    """What a kind of call does with its paths."""

    name: str  # on the tape
    follows: bool = False  # a link at the path
    keeps_content: bool = False
    empties: bool = False  # a folder at its last path has no entries, or it would have failed


_OVERWRITE = Change("overwrite", follows=True)
_ADD = Change("add", follows=True, keeps_content=True)
_UPDATE = Change("add", follows=True)  # a replay gets its content from the answer to a read
_ALTER = Change(ALTER, follows=True, keeps_content=True)
_MOVE = Change("move", keeps_content=True, empties=True)


def change(
    wrapped: Original, kind: Change, looks: list[Look], given: list[Any], call: Callable[[], Any]
) -> Any:
    """Return what `call` does, which changes the paths of `looks`. The program gave them as `given`."""
    findings = looks[0].findings
    before = [_found(seen, kind) for seen in looks]
    errno = 0
    try:
        if findings.recorded:
            for number, seen in enumerate(looks):
                answer = _prepare(seen, kind, seen is looks[-1])
                if answer and (answer.errno or not own.is_edited(seen)):
                    before[number] = answer
                    if answer.errno:
                        raise wrapped.raises(answer.error(*given))
        return call()
    except OSError as error:
        errno = error.errno or 0
        raise
    finally:
        for seen, found in zip(looks, before, strict=True):
            seen.keep(Answer(errno, found.status, own_from=found.own_from))
            written = findings.ledger.files.get(seen.path)
            if kind is _ALTER and found.own_from >= 0 and written and written.sealed:
                written.seal(findings.ledger.real(seen.path))
            elif not errno and kind is not _ALTER:
                seen.count_write()
            if not errno and findings.recorded is None:
                _note_content(seen, kind, found)


def _note_content(seen: Look, kind: Change, found: Answer) -> None:
    """While recording, keep what will tell at the run's end whether the file's content has changed."""
    findings = seen.findings
    then = seen.path, (found.size, found.status[8] if found.status else 0)
    if kind is not _ALTER:
        is_kept = kind is _ADD and stat.S_ISREG(found.mode) and findings.only_opened.get(seen.name, True)
        findings.only_opened[seen.name] = is_kept
        if is_kept:
            findings.unchanged.setdefault(seen.name, then)
    elif findings.unchanged.get(seen.name) == then:
        findings.unchanged[seen.name] = seen.path, stamp(seen.path)


def _found(seen: Look, kind: Change) -> Answer:
    ledger = seen.findings.ledger
    with suppress(OSError, ValueError):
        status = native_os.stat(ledger.real(seen.path, follow=kind.follows), follow_symlinks=kind.follows)
        return Answer(status=status_of(status), own_from=ledger.own_from(seen.path, status))
    return Answer()


def _prepare(seen: Look, kind: Change, is_last: bool) -> Answer | None:
    """Give the overlay what the recording found at a path, and return how its change ended, if it made it."""
    recorded, overlay = seen.findings.recorded, seen.overlay
    assert recorded is not None
    answer = seen.recorded()
    if answer and answer.errno:
        return answer
    found = answer or (None if seen.writes else recorded.known(seen.name, 0))
    with overlay.lock, untracked(), suppress(OSError, ValueError):
        if answer is None and kind is not _ALTER:
            recorded.departed.add(seen.name)
        seen.findings.ledger.make_way(os.path.dirname(seen.path))
        if answer or parent_of(seen.name) in recorded.folders:
            overlay.permit(overlay.arrange(os.path.dirname(seen.path), stat.S_IFDIR))
        if found and not (live.is_outdated(seen.scope.session, seen.path) or own.is_edited(seen)):
            _arrange(seen, kind, found, empty=bool(answer and kind.empties and is_last))
    return answer


def _arrange(seen: Look, kind: Change, found: Answer, empty: bool) -> None:
    overlay, recorded, ledger = seen.overlay, seen.findings.recorded, seen.findings.ledger
    assert recorded is not None
    if found.mode and not (stat.S_ISREG(found.mode) or stat.S_ISDIR(found.mode)):
        if not ledger.mode(seen.path, follow=kind.follows):
            overlay.arrange(seen.path, stat.S_IFREG, follow=kind.follows)
        return
    if empty and stat.S_ISDIR(found.mode) and (place := overlay.find(seen.path, follow=False)).is_folder:
        for name in overlay.names(place):
            overlay.arrange(os.path.join(seen.path, name), 0, follow=False)
    place = overlay.arrange(seen.path, found.mode, follow=kind.follows)
    if place.mode and kind.follows:
        place = overlay.permit(place)
    if stat.S_ISREG(found.mode) and kind.keeps_content and found.own_from < 0:
        content = None if seen.writes else recorded.copies.get(seen.name)
        if content is not None:
            fill(seen, content)
        elif native_os.stat(place.backing).st_size != found.size and kind is not _ALTER:
            native_os.truncate(overlay.writable(place), min(found.size, _LARGEST_STAND_IN))


def fill(seen: Look, content: bytes) -> None:
    """Have the replay's own copy of a file hold `content`."""
    place = seen.overlay.permit(seen.overlay.arrange(seen.path, stat.S_IFREG))
    with open(seen.overlay.writable(place, os.O_TRUNC), "wb") as file:
        file.write(content)


def _follow(kind: Change, names: str, wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    """Follow a function of `os`. `names` are those of its paths' parameters, with "-" for any other."""
    given, looks = [], []
    for position, name in enumerate(names.split()):
        given.append(path := args[position] if position < len(args) else kwargs.get(name.lstrip("-")))
        folder = kwargs.get(f"{name}_dir_fd", kwargs.get("dir_fd"))
        if not name.startswith("-"):
            looks.append(
                None if isinstance(path, int) else look(scope, Question.WRITE, path, folder, f":{kind.name}")
            )
    call = partial(wrapped, *args, **kwargs)
    found = [seen for seen in looks if seen]
    return change(wrapped, kind, found, given, call) if len(found) == len(looks) else call()


def open_file(
    wrapped: Original, scope: Scope, given: Any, flags: int, folder: int | None, call: Callable[[], Any]
) -> Any:
    """Return what `call` does, which opens a file with `flags` to write to it."""
    kind = _OVERWRITE if flags & (os.O_TRUNC | os.O_EXCL) else _ADD
    is_unnamed = flags & getattr(os, "O_TMPFILE", -1) == getattr(os, "O_TMPFILE", -1)
    seen = None if is_unnamed else look(scope, Question.WRITE, given, folder, f":{kind.name}")
    if seen is None:
        return call()
    old = look(scope, Question.READ, given, folder) if kind is _ADD and flags & os.O_RDWR else None
    if old is None:
        return change(wrapped, kind, [seen], [given], call)
    return _update(wrapped, seen, old, given, call)


def _update(wrapped: Original, seen: Look, old: Look, given: Any, call: Callable[[], Any]) -> Any:
    """Open a file to read and write it. `old` asks what it holds, which a replay finds there too."""
    before, answer, kind = _found(seen, _ADD), old.recorded(), _ADD
    if answer is None and before.mode and not seen.recorded():
        own.note_lacking(old)
    if answer and (answer.errno or own.is_edited(old)):
        answer = None
    if answer and answer.held and not _has_only_grown(old, answer):
        kind, call = _UPDATE, partial(_refill, old, reading.source(old, answer), call)
    opened = change(wrapped, kind, [seen], [given], call)
    with untracked():
        descriptor = opened if type(opened) is int else opened.fileno()
        if answer:
            reading.keep_answer(old, answer)
        else:
            reading.keep(old, descriptor, native_os.fstat(descriptor), before.own_from if before.mode else 0)
    return opened


def _has_only_grown(old: Look, answer: Answer) -> bool:
    """Tell whether the real file begins with what the recording found, so that it need only be cut."""
    if old.writes or answer.held == Held.KEY:
        return False
    with untracked():
        is_seen = old.findings.ledger.real(old.path) == os.path.realpath(old.path)
        return is_seen and bool(own.is_same_here(old.path, replace(answer, own_from=answer.size)))


def _refill(old: Look, real: str, call: Callable[[], Any]) -> Any:
    """Give a file the content of the real path `real`, if there is one, and then open it by `call`."""
    if real:
        with old.overlay.lock, untracked(), open(real, "rb") as file:
            fill(old, file.read())
    return call()


CHANGERS: dict[str, Asker] = {
    "mkdir": partial(_follow, Change("make"), "path"),
    "rmdir": partial(_follow, Change("delete", empties=True), "path"),
    **dict.fromkeys(("remove", "unlink"), partial(_follow, Change("delete"), "path")),
    **dict.fromkeys(("rename", "replace"), partial(_follow, _MOVE, "src dst")),
    "link": partial(_follow, Change("link", keeps_content=True), "src dst"),
    "symlink": partial(_follow, Change("make"), "-src dst"),
    "truncate": partial(_follow, _ADD, "path"),
    **dict.fromkeys(("chmod", "chown", "utime"), partial(_follow, _ALTER, "path")),
}
