"""Follows the files that a run's own code changes, in the same way while recording and on replay."""

from __future__ import annotations

import os
import stat
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress

from otel_replay._boundary import Scope, Session, callsite, patching, untracked
from otel_replay._boundary.memory.trails import retracing
from otel_replay._data.signals import from_signal_handler
from otel_replay._data.system import native_os
from otel_replay._guard import scratch
from otel_replay._guard.overlay.changes import Overlay
from otel_replay._guard.overlay.tree import descriptor_path
from otel_replay._instrumentors.files import authors, digests, folders, live
from otel_replay._instrumentors.files.authors import Author
from otel_replay._instrumentors.files.hidden import Hidden
from otel_replay._instrumentors.files.history import Fact, History
from otel_replay._instrumentors.files.view import overlay_of
from otel_replay._instrumentors.files.written import DELETED, Written
from otel_replay.tape import Output, OutputKind

MOST_FILES = 10_000  # that are followed at once
MOST_OUTPUTS = 200  # the files after these, in the order of their names, share one output


class Ledger:
    """What a run has done to files. `ledger_of` returns it, ready for use."""

    session: Session
    overlay: Overlay | None
    names: authors.Names
    history: History

    def __init__(self) -> None:
        self.begun = self.ended = self.has_inputs = False
        self.beginning = threading.RLock()
        self.files: dict[str, Written] = {}  # by path
        self.descriptors: dict[int, Written] = {}
        self.temporary: set[str] = set()  # the folders with random names that the run has made
        self.unsealed: weakref.WeakSet[Written] = weakref.WeakSet()  # those that it may still be writing
        self.hidden: Hidden | None = None
        self._gone: set[str] = set()  # the paths that the run or its tools have deleted or moved
        self._makers: dict[str, str] = {}  # by path, the body of the tool that created it
        self._overflowed = False

    def begin(self, scope: Scope) -> None:
        """Take the working folder that names are relative to. A replay hides what the recording created."""
        self.session = session = scope.session
        self.overlay = overlay = overlay_of(scope) if session.replaying else None
        self.names = authors.Names(self.absolute(os.curdir))
        is_possible = not (is_excluded() or (session.replaying and overlay is None))
        self.has_inputs = is_possible and session.has_inputs("files")
        self.history = History(session, repeats_removals=not self.has_inputs)
        if overlay is not None and session.format > 2:
            with untracked():
                overlay.aliases |= folders.of_run(session, self.absolute(os.curdir)).aliases(session)
        serves_process = session.background is not None and session.background.session is session
        if overlay is not None and not serves_process:
            self.hidden = Hidden(overlay, self.history, self.names.path)
        self.begun = True

    def absolute(self, path: object, folder: int | None = None) -> str:
        """Return the absolute path that an argument names, or "" if it is a descriptor or is wrong."""
        try:
            name = os.fsdecode(path)  # type: ignore[arg-type]
            if not os.path.isabs(name):
                start = native_os.getcwd() if folder is None else descriptor_path(folder)
                name = os.path.join(self.overlay.seen_as(start) if self.overlay else start, name)
            elif self.overlay:
                name = self.overlay.local(name)
        except Exception as error:  # the call itself will raise it, also one from `__fspath__`
            if from_signal_handler(error):
                raise
            return ""
        return os.path.normpath(name)

    def real(self, path: str, *, follow: bool = True, read: bool = False) -> str:
        """Return the real path that holds `path` for this run, or "" if it has none."""
        if self.overlay is None:
            return path
        with self.overlay.lock, untracked(), suppress(OSError, ValueError):
            place = self.overlay.find(path, follow=follow)
            return self.overlay.readable(place) if read else place.backing
        return ""

    def mode(self, path: str, *, follow: bool = False) -> int:
        """Return the `st_mode` of what the run sees at `path`, or 0 if nothing is there."""
        try:
            return native_os.stat(self.real(path, follow=follow), follow_symlinks=follow).st_mode
        except (OSError, ValueError):
            return 0

    def own_from(self, path: str, status: os.stat_result) -> int:
        """Return from where on the file at `path` holds what the run's own code wrote to it, or else -1."""
        written = self.files.get(path)
        return -1 if written is None else written.own_bytes_from(status)

    def seal(self, *files: Written) -> None:
        """Note that the run's own code is done with these files, or that others get to write to them."""
        for written in files:
            self.unsealed.discard(written)
            if written.sealed is None:
                written.seal(self.real(written.path))

    def is_temporary(self, path: str) -> bool:
        """Tell whether `path` is, or lies in, a temporary file or folder that the run has made."""
        known = self.files.get(path)
        if known is not None and not known.name:
            return True
        while self.temporary and path not in self.temporary and path != (parent := os.path.dirname(path)):
            path = parent
        return path in self.temporary or scratch.holds(path)

    def name(self, path: str, author: Author) -> str:
        """Return the name under which `author`'s change of `path` is on the tape, or "" if it is not."""
        if author not in (Author.PROGRAM, Author.LIBRARY) or self.is_temporary(path):
            return ""
        name = self.names.name(path)
        return "" if author is Author.LIBRARY and authors.is_housekeeping(name) else name

    def entry(self, path: str, author: Author, existed: bool) -> Written:
        """Return the record of a file that `author` has just changed."""
        if retracing.get():  # the change was an earlier run's
            return Written(path, self.name(path, author), existed, False)
        written = self.files.get(path)
        if written is None:
            name = self.name(path, author)
            written = Written(path, name, existed, bool(name) and not self._is_random(name, path))
            if len(self.files) < MOST_FILES:
                self.files[path] = written
            elif written.compared:
                written.compared, self._overflowed = False, True
        if written.compared:
            written.site = callsite.call_site() or written.site
        return written

    def _is_random(self, name: str, path: str) -> bool:
        """Tell whether a name was made up. A replay may not find what showed that to the recording."""
        is_random = name in self.history.names[Fact.RANDOM] or self.names.is_random(name, path)
        if is_random:
            self.history.add(Fact.RANDOM, name)
        return is_random

    def make_way(self, folder: str) -> None:
        """Note that the run is about to make `folder`, or to put something in it."""
        if self.hidden and folder:
            self.hidden.make_way(folder)

    def note_gone(self, path: str) -> None:
        """Note that what was at `path` is deleted or moved, by the run's own code or by a tool."""
        if len(self._gone) < MOST_FILES:
            self._gone.add(path)

    def is_new(self, path: str) -> bool:
        """Tell whether nothing was at `path`, which has just been created, at any earlier time in the run."""
        return path not in self._gone and len(self._gone) < MOST_FILES

    def created_by_tool(self, path: str, body: str) -> None:
        """While recording, note that a tool has put something at a path where nothing was."""
        if self.session.replaying or not self.is_new(path) or len(self._makers) >= MOST_FILES:
            return
        self._makers[path] = body
        if self._makers.get(os.path.dirname(path)) != body:  # or else it is hidden with its folder
            name = self.name(path, authors.author())
            if name and not self.names.is_random(name, path):
                self.history.add(Fact.BY_TOOL, name, body)

    def created(self, written: Written) -> None:
        """Note that the run has put content of its own at a path."""
        if written.compared and not written.existed:
            self.history.add(Fact.NEW, written.name)

    def share(self, path: str) -> None:
        """Note that a tool changes a file. It matters if the run's own part has not been measured yet."""
        live.note_change(self.session, path)
        written = self.files.get(path)
        if written is not None:
            self.seal(written)
        if written is not None and written.unmeasured:
            if written.compared and not written.is_open:
                self.measure(written)
            else:
                self.stop_measuring(written)

    def stop_measuring(self, written: Written) -> None:
        """Note that others write to a file along with the run's own code, whose part can't be told apart."""
        written.shared = True
        if written.name:
            self.history.add(Fact.SHARED, written.name)

    def measure(self, written: Written, *, closing: bool = False) -> None:
        """Find out what a compared file holds, unless that is known."""
        if written.unmeasured and written.compared:
            with untracked():
                written.measure(self.real(written.path, read=True), closing=closing)

    def removed(self, path: str, author: Author) -> None:
        """Note that `author` has deleted or moved what was at `path`."""
        written = self.entry(path, author, True)
        self.temporary.discard(path)
        self.note_gone(path)
        if written.name and written.existed:
            self.history.add(*(Fact.DELETED, written.name) if written.compared else (Fact.REMOVED, path))
        if written.compared and written.existed:
            self.files[path] = Written(path, written.name, True, True, written.site, DELETED)
        else:
            self.files.pop(path, None)
        written.compared = False  # a file object may still be open on it

    def moved(self, source: str, target: str, author: Author, replaced: bool, at: str) -> None:
        """Note that `author` renames `source`, which is `at` one of the two paths just now.

        What the run has written there counts as written to `target`.
        """
        known, name = self.files.get(source), self.name(source, author)
        is_folder = stat.S_ISDIR(self.mode(at))
        is_own_folder = is_folder and (self.is_temporary(source) or name in self.history.names[Fact.MADE])
        for each in list(self.files.values()) if is_folder else ():
            if each.path.startswith(source + os.sep) and each.state != DELETED:
                rest = each.path.removeprefix(source)
                self._carry(each, target + rest, author, False, at + rest)
        if known is not None and known.state != DELETED:
            self._carry(known, target, author, replaced, at)
            return
        self.removed(source, author)
        written = self.entry(target, author, replaced)
        if is_own_folder:
            self.created(written)
        elif name:
            written.start_over(f"moved from {name}")

    def _carry(self, written: Written, target: str, author: Author, replaced: bool, at: str) -> None:
        """Have the record of a file follow it to its new path."""
        self.removed(written.path, author)
        place = self.entry(target, author, replaced)
        written.name, written.site = place.name, place.site
        written.existed, written.compared = place.existed, place.compared
        if not written.is_open:
            written.path = at
            self.measure(written)
        written.path = target
        if target in self.files:
            self.files[target] = written
        self.created(written)
        if written.shared:
            self.stop_measuring(written)

    def outputs(self) -> Iterator[Output]:
        if not self.begun:
            return
        found = [] if self._overflowed else sorted(self._changes())
        self.ended, tape = True, self.session.tape
        if tape and (is_excluded() or "files" in tape.excluded):  # it has those from before the exclusion
            taped = {output.name for output in tape.outputs if output.kind is OutputKind.FILE}
            yield from (Output(OutputKind.FILE, *change) for change in found if change[0] in taped)
            return
        if self._overflowed:
            yield Output(OutputKind.FILE, f"more than {MOST_FILES:,} files", "changed")
        for name, content, site in found[:MOST_OUTPUTS]:
            yield Output(OutputKind.FILE, name, content, site)
        if rest := found[MOST_OUTPUTS:]:
            digest = digests.Digest()
            digest.add(ascii([(name, content) for name, content, _ in rest]).encode())
            content = f"{len(rest):,} changed, digest {digest.short}"
            yield Output(OutputKind.FILE, f"the files after the first {MOST_OUTPUTS}", content, rest[0][2])

    def _changes(self) -> Iterator[tuple[str, str, str]]:
        """Give the name, content and call site of each compared file."""
        facts, contents = self.history.names, {}
        for written in list(self.files.values()):
            written.spare_if_a_log()
            if written.compared:
                written.flush()
                self.measure(written)
            if written.compared and written.content and not self._was_open_before(written):
                is_shared = written.name in facts[Fact.SHARED] and written.content != DELETED
                contents[written.name] = "written" if is_shared else written.content, written.site
        if self.session.replaying:  # what the recording deleted may have been gone before the replay began
            for name in facts[Fact.DELETED] - contents.keys():
                if not self.mode(self.names.path(name)):
                    contents[name] = DELETED, ""
        for name, (content, site) in contents.items():
            if content != DELETED or not self.history.is_in_a_made_folder(name):
                yield name, content, site

    def _was_open_before(self, written: Written) -> bool:
        """Tell whether a file that a replay keeps open to append to was opened before the recorded run."""
        is_kept = self.session.replaying and not written.state and written.is_open
        return is_kept and written.name not in self.history.names[Fact.ADDED]


def is_excluded() -> bool:
    """Tell whether the user keeps files off the tape. The patches are then only there for the overlay."""
    return "files" in patching.excluded


def ledger_of(scope: Scope) -> Ledger:
    """Return the ledger of the run that `scope` belongs to."""
    ledger = scope.session.state(Ledger)
    if not ledger.begun:
        with ledger.beginning:
            if not ledger.begun:
                ledger.begin(scope)
    if ledger.hidden:
        ledger.hidden.pass_tools(scope.session.passed_tools)
    return ledger
