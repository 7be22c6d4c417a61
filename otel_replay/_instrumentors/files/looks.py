"""Records what the run's own code learns about files without opening them, and serves it on replay.

Each function takes the call that asks the disk or the overlay, the scope, and the call's arguments.
"""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from otel_replay._boundary import Original, Scope, untracked
from otel_replay._instrumentors.files import added, listed, own
from otel_replay._instrumentors.files.answers import Answer, Question, rebuild_status, status_of
from otel_replay._instrumentors.files.findings import Findings, Look, look
from otel_replay._instrumentors.files.folders import parent_of

Asker = Callable[[Original, Scope, tuple[Any, ...], dict[str, Any]], Any]

MOST_ENTRIES = 100_000  # a longer listing is not recorded

entry_watchers: list[Callable[[], None]] = []  # each is called once, before the first `scandir` in a run
_open_folders: dict[tuple[str, int], str] = {}  # by name and inode: the folder of an entry that has no path


def _path(args: Any, kwargs: Any) -> Any:
    return args[0] if args else kwargs.get("path")


def served(wrapped: Original, seen: Look, *given: Any) -> Answer | None:
    """Return the tape's answer, or raise its error. None means that the disk has to be asked."""
    answer = seen.recorded()
    if answer is None:
        own.note_lacking(seen)
    elif answer.errno:
        if added.is_added(seen):
            return None
        seen.keep(answer)
        raise wrapped.raises(answer.error(*given))
    return answer


def _status(follows: bool, wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    given = _path(args, kwargs)
    if isinstance(given, int):
        return open_status(wrapped, scope, args, kwargs)
    question = Question.STAT if kwargs.get("follow_symlinks", follows) else Question.LSTAT
    if (seen := look(scope, question, given, kwargs.get("dir_fd"))) is None:
        return wrapped(*args, **kwargs)
    answer = served(wrapped, seen, given)
    if answer and answer.status and not own.is_edited(seen):
        seen.keep(answer)
        is_own = answer.own_from >= 0 and seen.findings.ledger.mode(seen.path, follow=True)
        return rebuild_status(answer.status, wrapped(*args, **kwargs).st_size if is_own else None)
    return _keep_status(seen, partial(wrapped, *args, **kwargs))


def _keep_status(seen: Look, call: Callable[[], os.stat_result]) -> os.stat_result:
    status: os.stat_result = seen.attempt(call)
    numbers = status_of(status)
    seen.keep(Answer(status=numbers, own_from=seen.findings.ledger.own_from(seen.path, status)))
    return status


def entry_status(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    """Follow `stat` of a real `os.DirEntry`. Those of a replay ask `os.stat`."""
    entry: os.DirEntry[Any] = args[0]
    path = entry.path
    if path == entry.name and (folder := _open_folders.get((path, entry.inode()))):
        path = os.path.join(folder, path)
    question = Question.STAT if kwargs.get("follow_symlinks", True) else Question.LSTAT
    seen = look(scope, question, path)
    return _keep_status(seen, partial(wrapped, *args, **kwargs)) if seen else wrapped(*args, **kwargs)


def open_status(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    """On replay, give an open file the status that it had as the recording opened it."""
    status = wrapped(*args, **kwargs)
    findings = scope.session.states.get(Findings)
    if findings and findings.begun and findings.recorded:
        size, numbers = findings.recorded.opened.get((status.st_dev, status.st_ino), (None, None))
        if numbers and (size == status.st_size or stat.S_ISDIR(status.st_mode)):
            return rebuild_status(numbers, None if stat.S_ISDIR(status.st_mode) else size)
    return status


def _attributes(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    """On replay, give a file that only the tape has no extended attributes, so that it can be copied."""
    try:
        return wrapped(*args, **kwargs)
    except FileNotFoundError:
        seen = look(scope, Question.STAT, _path(args, kwargs), detail=":attributes")
        known = seen and seen.findings.recorded and seen.findings.recorded.known(seen.name, seen.writes)
        if known and known.status:
            return []
        raise


def _read_link(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    given = _path(args, kwargs)
    if (seen := look(scope, Question.LINK, given, kwargs.get("dir_fd"))) is None:
        return wrapped(*args, **kwargs)
    answer = served(wrapped, seen, given)
    target = listed.like(given, answer.text) if answer else seen.attempt(partial(wrapped, *args, **kwargs))
    seen.keep(Answer(text=os.fsdecode(target)))
    return target


def _access(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    mode = args[1] if args[1:] else kwargs.get("mode")
    detail = f":{mode}" if isinstance(mode, int) else ""
    seen = look(scope, Question.ACCESS, _path(args, kwargs), kwargs.get("dir_fd"), detail) if detail else None
    if seen is None:
        return wrapped(*args, **kwargs)
    if (answer := seen.recorded()) is None:
        own.note_lacking(seen)
    may = answer.text == "yes" if answer else wrapped(*args, **kwargs)
    seen.keep(Answer(text="yes" if may else "no"))
    return may


def enter_folder(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    """Follow `os.chdir`. A replay finds the folder that the recording entered, if only empty."""
    given = _path(args, kwargs)
    if isinstance(given, int) or (seen := look(scope, Question.ENTER, given)) is None:
        return wrapped(*args, **kwargs)
    if served(wrapped, seen, given):
        with seen.overlay.lock, untracked():
            seen.overlay.arrange(seen.path, stat.S_IFDIR)
    seen.attempt(partial(wrapped, *args, **kwargs))
    seen.keep(Answer())


def _list(question: Question, wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    given = _path(args, kwargs)
    folder = os.curdir if given is None else given
    if (seen := look(scope, question, folder)) is None:
        return wrapped(*args, **kwargs)
    answer = served(wrapped, seen, folder)
    if answer:
        added.note_new_entries(seen)
        _merge(seen, answer)
        result: Any = [listed.like(given, name) for name in answer.names]
        if question is Question.SCAN:
            result = listed.entries(given, result, answer.text)
    elif question is Question.LIST:
        result = seen.attempt(partial(wrapped, *args, **kwargs))
        answer = Answer(names=list(map(os.fsdecode, result)))
    else:
        # The program's own iterator can't be read for it. Of an open folder, ours has to come first.
        with suppress(OSError, TypeError, ValueError):
            answer = _scan(seen, partial(wrapped.function, *args, **kwargs), isinstance(given, int))
        result = seen.attempt(partial(wrapped, *args, **kwargs))
    if answer and (count := len(answer.names)) < MOST_ENTRIES:
        seen.keep(answer, lambda: f"listed {seen.name} ({count:,} entr{'y' if count == 1 else 'ies'})")
    return result


def _scan(seen: Look, scan: Callable[[], Any], is_open: bool) -> Answer:
    while entry_watchers:
        with suppress(IndexError):  # another thread has taken it
            entry_watchers.pop()()
    with scan() as iterator:
        entries = list(itertools.islice(iterator, MOST_ENTRIES))
    if is_open and seen.findings.recorded is None:
        if len(_open_folders) > MOST_ENTRIES:
            _open_folders.clear()
        _open_folders.update({(entry.name, entry.inode()): seen.path for entry in entries})
    return Answer(
        names=[os.fsdecode(entry.name) for entry in entries], text="".join(map(listed.letter, entries))
    )


def _merge(seen: Look, answer: Answer) -> None:
    """Have a recorded listing show what a changed program or a fork has done differently in that folder."""
    findings, recorded = seen.findings, seen.findings.recorded
    assert recorded is not None
    if answer.writes == seen.writes and not recorded.departed:
        return
    letters = dict(itertools.zip_longest(answer.names, answer.text[: len(answer.names)], fillvalue="?"))
    for name in recorded.changed | recorded.departed:
        if parent_of(name) == seen.name and name != seen.name:
            last = name.rpartition("/")[2]
            if not findings.writes[name]:
                first = recorded.first_changes.get(name)
                if first and not (first.status or first.errno):
                    letters.pop(last, None)
            elif findings.ledger.mode(os.path.join(seen.path, last)):
                letters[last] = "?"
            else:
                letters.pop(last, None)
    answer.names, answer.text = list(letters), "".join(letters.values())


ASKERS: dict[str, Asker] = {
    "stat": partial(_status, True),
    "lstat": partial(_status, False),
    "listxattr": _attributes,
    "readlink": _read_link,
    "access": _access,
    "listdir": partial(_list, Question.LIST),
    "scandir": partial(_list, Question.SCAN),
}
