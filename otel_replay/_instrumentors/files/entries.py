"""Tells a run's ledger of each entry that is made, renamed or deleted in a folder.

Each function takes the ledger, a `call` that makes the program's call, and that call's arguments.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from otel_replay._boundary import Original, current
from otel_replay._instrumentors.files import authors
from otel_replay._instrumentors.files.authors import Author
from otel_replay._instrumentors.files.history import Fact
from otel_replay._instrumentors.files.ledger import Ledger, ledger_of

Follower = Callable[[Ledger, Original, tuple[Any, ...], dict[str, Any]], Any]


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def _path(ledger: Ledger, args: Any, kwargs: Any, position: int = 0, name: str = "path") -> str:
    folder = kwargs.get(f"{name}_dir_fd", kwargs.get("dir_fd"))
    return ledger.absolute(_argument(args, kwargs, position, name), folder)


def _make_folder(ledger: Ledger, wrapped: Original, args: Any, kwargs: Any) -> None:
    path, author = _path(ledger, args, kwargs), authors.author()
    name = ledger.name(path, author)
    ledger.make_way(path)
    was_made = ledger.session.replaying and ledger.history.makes(name)
    if not (was_made and stat.S_ISDIR(ledger.mode(path))):
        wrapped(*args, **kwargs)
    elif ledger.overlay and not os.access(path, os.W_OK):  # the recorded run went on to make it so
        with suppress(OSError):
            os.chmod(path, stat.S_IMODE(ledger.mode(path)) | stat.S_IRWXU)
    if author is Author.TEMPFILE:
        ledger.temporary.add(path)
    elif name and not authors.inside_move():
        ledger.history.add(Fact.MADE, name)
        if ledger.is_new(path):
            ledger.history.add(Fact.NEW_FOLDER, name)


def _delete(ledger: Ledger, wrapped: Original, args: Any, kwargs: Any) -> None:
    path, author = _path(ledger, args, kwargs), authors.author()
    if not path or authors.inside_move():
        wrapped(*args, **kwargs)
        return
    name, known = ledger.name(path, author), ledger.files.get(path)
    recorded = ledger.history.next_removal(name, path) if known is None or known.existed else None
    if recorded == Fact.MISSED and known is None:  # it was made later, by a tool of the recorded run
        raise wrapped.raises(_not_found(_argument(args, kwargs, 0, "path")))
    try:
        wrapped(*args, **kwargs)
    except FileNotFoundError:
        if recorded not in (Fact.DELETED, Fact.REMOVED):
            if name and known is None:
                ledger.history.add(Fact.MISSED, name)
            raise
    else:
        ledger.removed(path, author)


def _rename(ledger: Ledger, wrapped: Original, args: Any, kwargs: Any) -> None:
    source, target = _path(ledger, args, kwargs, 0, "src"), _path(ledger, args, kwargs, 1, "dst")
    ledger.make_way(os.path.dirname(target))
    author, replaced = authors.author(), bool(ledger.mode(target))
    known = ledger.files.get(source)
    recorded = ledger.history.next_removal(ledger.name(source, author), source) if known is None else None
    try:
        if recorded not in (Fact.DELETED, Fact.REMOVED) or ledger.mode(source):
            wrapped(*args, **kwargs)
    except OSError as error:
        if error.errno == errno.EXDEV and authors.inside_move():  # it goes on to copy and delete
            ledger.moved(source, target, author, replaced, at=source)
        raise
    if source != target:
        ledger.moved(source, target, author, replaced, at=target)


def _link(ledger: Ledger, wrapped: Original, args: Any, kwargs: Any) -> None:
    path = _path(ledger, args, kwargs, 1, "dst")
    ledger.make_way(os.path.dirname(path))
    wrapped(*args, **kwargs)
    if not authors.inside_move():
        written = ledger.entry(path, authors.author(), False)
        written.start_over("a link")
        ledger.created(written)


def _truncate(ledger: Ledger, wrapped: Original, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if path := _path(ledger, args, kwargs):
        written = ledger.entry(path, authors.author(), True)
        written.unmeasured, written.untouched = True, None
        if not written.is_open:
            ledger.measure(written)


def follow_tool(ledger: Ledger, body: str, name: str, wrapped: Original, args: Any, kwargs: Any) -> None:
    """Make the call of the function `name` for the tool that has that `body`."""
    follower = FOLLOWERS[name]
    if follower in (_rename, _link):
        source, target = _path(ledger, args, kwargs, 0, "src"), _path(ledger, args, kwargs, 1, "dst")
    else:
        source = target = _path(ledger, args, kwargs)
    ledger.share(source)
    ledger.share(target)
    is_new = follower is not _delete and target and not ledger.mode(target)
    wrapped(*args, **kwargs)
    if follower in (_delete, _rename):
        ledger.note_gone(source)
    if is_new:
        ledger.created_by_tool(target, body)


def delete_tree(wrapped: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Stand in for `shutil.rmtree` in a replay, where the recorded run may have deleted the folder."""
    scope = current()
    if scope is not None and scope.session.replaying and not scope.root:
        ledger = ledger_of(scope)
        path = _path(ledger, args, kwargs)
        if not ledger.mode(path) and ledger.history.next_removal(ledger.name(path, authors.author()), path):
            return None
    return wrapped(*args, **kwargs)


def _not_found(path: Any) -> OSError:
    return OSError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))


FOLLOWERS: dict[str, Follower] = {
    **dict.fromkeys(("remove", "unlink", "rmdir"), _delete),
    **dict.fromkeys(("rename", "replace"), _rename),
    **dict.fromkeys(("symlink", "link"), _link),
    "mkdir": _make_folder,
    "truncate": _truncate,
}
