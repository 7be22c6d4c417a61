"""The local store: one file of OTLP JSON lines for each run, readable by the user alone.

A file is named START-TRACE-RUN.STATE.jsonl, so that finding, listing and pruning open none.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from otel_replay._data.system import native_os

# A run stays "open" if its process is killed. A "kept" one succeeded, but the program called keep().
State = Literal["open", "ok", "kept", "failed"]

_NAME = re.compile(r"\d{20}-([0-9a-f]{32})-([0-9a-f]{16})\.(open|ok|kept|failed)\.jsonl")
_TRACE_AT = 21  # where the trace id starts in a name
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_LEAST = 16 * 1024  # what a file counts for at least, so that the cap limits their number too
_CHECKS = 50  # while a whole cap is written
_KEPT = 0.8  # of the cap, which leaves room for what comes before the next check


class Entry(NamedTuple):
    """What the name of a run's file tells about the run."""

    path: Path
    trace_id: str
    run_id: str
    failed: bool


class Store:
    """A folder of runs: by default `OTEL_REPLAY_STORE`, or else one in the user's state folder."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        folder = folder or os.environ.get("OTEL_REPLAY_STORE")
        self.named = bool(folder)
        if not folder:
            import platformdirs

            folder = os.path.join(platformdirs.user_state_dir("otel-replay", appauthor=False), "runs")
        self.folder = Path(os.path.abspath(os.path.expanduser(folder)))

    def paths(self, prefix: str) -> list[Path]:
        """The files of the traces whose id starts with `prefix`."""
        # Some back ends show an id without its leading zeros.
        starts = (prefix, prefix.zfill(32)) if len(prefix) >= 16 else prefix
        names = [name for name in self._names() if name.startswith(starts, _TRACE_AT)]
        return [self.folder / name for name in sorted(names) if _NAME.fullmatch(name)]

    def entries(self) -> Iterator[Entry]:
        """Every run, the newest start first."""
        for name in sorted(self._names(), reverse=True):
            if parts := _NAME.fullmatch(name):
                yield Entry(self.folder / name, parts[1], parts[2], parts[3] == "failed")

    def tend(self, cap: int, written: int) -> None:
        """Prune now and then, the more often the more is written.

        Measuring a large store is slow, and chance lets any number of short processes share that work.
        """
        if int.from_bytes(native_os.urandom(8)) % (cap // _CHECKS + 1) < max(written, _LEAST):
            self.prune(int(cap * _KEPT))

    def prune(self, size: int) -> None:
        """Delete the oldest runs, successful ones first, until the rest fit `size` bytes."""
        runs = []
        for name in self._names():
            if parts := _NAME.fullmatch(name):
                with suppress(FileNotFoundError):  # another process renamed or pruned it
                    weight = max(native_os.stat(f"{self.folder}{os.sep}{name}").st_size, _LEAST)
                    runs.append((parts[3] != "ok", name, weight))
        excess = sum(weight for _, _, weight in runs) - size
        for _, name, weight in sorted(runs)[:-1]:
            if excess <= 0:
                break
            (self.folder / name).unlink(missing_ok=True)
            excess -= weight

    def _names(self) -> list[str]:
        try:
            return native_os.listdir(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return []


class RunFile:
    """One run's file. It holds no descriptor, so open runs never use up the program's own."""

    __slots__ = ("_folder", "_stem", "path", "size")

    def __init__(self, store: Store, start_ns: int, trace_id: str, run_id: str) -> None:
        self._folder = store.folder
        self._stem = f"{store.folder}{os.sep}{start_ns:020d}-{trace_id}-{run_id}"
        self.path = ""
        self.size = 0

    def append(self, lines: bytes, state: State = "open") -> None:
        """Add whole lines, or raise OSError and add nothing. `state` names the file if it is new."""
        descriptor = native_os.open(self.path, _APPEND) if self.path else self._create(state)
        try:
            written = native_os.write(descriptor, lines)
            while written < len(lines):
                written += native_os.write(descriptor, lines[written:])
            self.size += written
        except OSError:
            native_os.ftruncate(descriptor, self.size)
            raise
        finally:
            native_os.close(descriptor)

    def settle(self, state: State) -> None:
        """Rename the file, if there is one, to say how its run ended."""
        path = f"{self._stem}.{state}.jsonl"
        if self.path and path != self.path:
            native_os.replace(self.path, path)
            self.path = path

    def remove(self) -> None:
        """Delete the file, if there is one. A later `append` starts a new one."""
        if self.path:
            with suppress(FileNotFoundError):
                native_os.unlink(self.path)
            self.path, self.size = "", 0

    def _create(self, state: State) -> int:
        path = f"{self._stem}.{state}.jsonl"
        try:
            descriptor = native_os.open(path, _APPEND | os.O_CREAT, 0o600)
        except FileNotFoundError:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            descriptor = native_os.open(path, _APPEND | os.O_CREAT, 0o600)
        self.path = path
        return descriptor
