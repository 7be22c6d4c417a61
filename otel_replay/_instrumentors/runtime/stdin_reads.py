"""What each task of a run has read from standard input: kept as inputs, and given back on replay.

A task has two streams, of text and of bytes. An input holds a stretch of one, so that redaction sees whole
lines. Its name gives the stream and then the size of each read, with 0 for the end of the input.
"""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from otel_replay._boundary import Scope, Session, callsite, failsafe, note_gap, untracked
from otel_replay._boundary.gaps import record_again
from otel_replay._boundary.strands import Strand
from otel_replay._redaction import has_placeholder
from otel_replay.errors import Refused
from otel_replay.tape import Input

LIMIT = 4 << 20  # characters or bytes in one run
WHAT = "standard input"

_KIND = "stdin"
_INTERRUPTED = "^C"  # in place of a size
_OVERHEAD = 8  # what each read counts for beside its size
_EAGER = 256  # this many inputs are kept line by line, so that a killed process leaves them
_BATCH = 1 << 16  # the size of the later ones


class Read(NamedTuple):
    """What one call asks for."""

    text: bool
    size: int = -1  # the most that it takes, or -1 for no limit
    line: bool = False  # it stops after a newline
    once: bool = False  # it takes what has come, and does not wait for more

    def is_met(self, got: Any) -> bool:
        """Tell whether the call would return `got` without having come to the end of the input."""
        if len(got) == self.size or (self.once and got):
            return True
        return self.line and got[-1:] in ("\n", b"\n")


class _Stretch:
    """The reads of one stream that are not on the tape yet."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.site = scope, callsite.call_site()
        self.sizes: list[str] = []
        self.content = bytearray()
        self.in_key = False  # a PEM block has begun, which redaction has to see whole


class Reads:
    """One run's reads."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stretches: dict[tuple[str, bool], _Stretch] = {}
        self._size = self._kept = 0
        self._parts: dict[tuple[str, bool], deque[Any]] | None = None  # on replay, those that are left
        self._redacted: set[tuple[str, bool]] = set()
        self._ended: set[tuple[str, bool]] = set()
        self._has_any: bool | None = None

    def is_on_tape(self, scope: Scope) -> bool:
        """On replay, tell whether the recording read anything."""
        if self._has_any is None:
            self._has_any = bool(_recorded(scope))
        return self._has_any

    def make(self, scope: Scope, read: Read, fetch: Callable[[], Any]) -> Any:
        """Return what `fetch` reads, or on replay what it read, and keep that."""
        try:
            if scope.session.replaying and not scope.live:
                got = self._serve(scope, read)
            else:
                with untracked():
                    got = fetch()
        except KeyboardInterrupt:
            with failsafe(WHAT):
                self._keep(scope, read.text, b"", [_INTERRUPTED])
            raise
        except Exception as error:
            with failsafe(WHAT):
                note_gap(f"a read of standard input failed with {type(error).__name__}")
            raise
        with failsafe(WHAT):
            if got is None:
                note_gap("standard input was read without blocking")
            else:
                sizes = [str(len(got))] * bool(got) + ["0"] * (not read.is_met(got))
                self._keep(scope, read.text, got.encode(errors="surrogatepass") if read.text else got, sizes)
        return got

    def _keep(self, scope: Scope, text: bool, data: bytes, sizes: list[str]) -> None:
        with self._lock:
            if self._size > LIMIT:
                return
            self._size += len(data) + _OVERHEAD
            if self._size > LIMIT:
                self.flush()
                note_gap(f"more than {LIMIT >> 20} MiB of standard input was read")
                return
            key = scope.task, text
            stretch = self._stretches.get(key) or self._stretches.setdefault(key, _Stretch(scope))
            stretch.sizes += sizes
            stretch.content += data
            if b"-" in data:
                start = max(0, len(stretch.content) - len(data) - len(b"-----BEGIN"))
                begun, ended = (stretch.content.rfind(mark, start) for mark in (b"-----BEGIN", b"-----END"))
                stretch.in_key = stretch.in_key if begun == ended else begun > ended
            is_due = self._kept < _EAGER or len(stretch.content) > _BATCH
            if sizes[-1:] == ["0"] or (is_due and data.endswith(b"\n") and not stretch.in_key):
                self._write(key)

    def flush(self) -> None:
        """Put on the tape all that has been read."""
        with self._lock:
            for key in list(self._stretches):
                self._write(key)

    def _write(self, key: tuple[str, bool]) -> None:
        stretch = self._stretches.pop(key)
        name = " ".join(["text" if key[1] else "bytes", *stretch.sizes])
        caption = "" if self._kept else "read standard input"
        self._kept += 1
        found = Input(_KIND, name, bytes(stretch.content), caption, site=stretch.site)
        stretch.scope.session.keep_input(stretch.scope, found)

    def _serve(self, scope: Scope, read: Read) -> Any:
        """Answer a read from the task's stream, as a file that holds it would."""
        key = scope.task, read.text
        nothing: Any = "" if read.text else b""
        with self._lock:
            if self._parts is None:
                self._parts = self._load(scope)
            parts = self._parts[key]
        taken: list[Any] = []
        room = read.size
        while room:
            if not parts and key not in self._ended:
                _refuse(scope.session)
            part = parts.popleft() if parts else nothing
            if part is KeyboardInterrupt:
                raise KeyboardInterrupt
            if not part:
                self._ended.add(key)
                break
            self._ended.discard(key)
            end = len(part) if room < 0 else min(room, len(part))
            if read.line:
                end = part.find("\n" if read.text else b"\n", 0, end) + 1 or end
            if end < len(part):
                parts.appendleft(part[end:])
            taken.append(part[:end])
            room -= end
            if read._replace(size=-1).is_met(taken[-1]):
                break
        if key in self._redacted:
            scope.session.mark_inexact("standard input holds a placeholder in place of a secret")
        return nothing.join(taken)

    def _load(self, scope: Scope) -> dict[tuple[str, bool], deque[Any]]:
        """Return the parts of each stream: what each read got, with an empty one for an end."""
        streams: dict[tuple[str, bool], deque[Any]] = defaultdict(deque)
        for found in _recorded(scope):
            stream, *sizes = found.name.split(" ")
            key = found.task, stream == "text"
            content = _decoded(found.content) if key[1] else found.content
            if has_placeholder(found.content):
                self._redacted.add(key)
            # Redaction may have changed the length, so the last read takes all that is left.
            reads = [at for at, size in enumerate(sizes) if size.isdecimal() and size != "0"]
            start = 0
            for at, size in enumerate(sizes):
                if size == "0" or not size.isdecimal():
                    streams[key].append(KeyboardInterrupt if size == _INTERRUPTED else content[:0])
                    continue
                end = len(content) if at == reads[-1] else start + int(size[:10])
                streams[key] += [content[start:end]] if content[start:end] else []
                start = end
        return streams


def _recorded(scope: Scope) -> list[Input]:
    """On replay, return what the run read, or for a task of the start-up what that read. They don't mix."""
    session = scope.session
    of_run = [found for found in (session.tape.inputs if session.tape else ()) if found.kind == _KIND]
    if not isinstance(scope, Strand):
        return of_run
    taken = set(map(id, of_run))
    return [found for found in session.inputs(_KIND) if id(found) not in taken]


def _decoded(content: bytes) -> str:
    try:
        return content.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return content.decode(errors="replace")


def _refuse(session: Session) -> NoReturn:
    site = callsite.call_site()
    session.abort(
        Refused(
            f"Replay refused to read standard input{f'   ({site})' if site else ''}\n"
            f"  The tape holds no more of it: the recording stopped reading here, or had read "
            f"{LIMIT >> 20} MiB.\n{record_again()}"
        )
    )
