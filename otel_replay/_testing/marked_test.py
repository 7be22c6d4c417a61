"""One test marked `replay`: where its tape is, and running its body against that or into it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import re
import shlex
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import pytest

from otel_replay import exporting
from otel_replay._api.player import Player
from otel_replay._api.recorder import Recorder
from otel_replay._boundary import Patcher, callsite
from otel_replay._boundary.supplied import chosen_by_test
from otel_replay._boundary.tracebacks import users_part
from otel_replay._data.modes import Match
from otel_replay._data.places import inside
from otel_replay._data.text import inert
from otel_replay._guard import scratch
from otel_replay._instrumentors.files import folders, own
from otel_replay._replay import environment
from otel_replay._report.divergence import Reason
from otel_replay._storage.export_file import SUFFIX
from otel_replay._storage.sources.names import parse_trace
from otel_replay.errors import Diverged, OtelReplayError

_OPTIONS = ("trace", "source", "match", "step_into", "allow", "exact")
_LONGEST_NAME = 100


def _names(item: pytest.Function) -> list[str]:
    return [node.name for node in item.listchain() if isinstance(node, pytest.Class | pytest.Function)]


def tape_path(item: pytest.Function) -> Path:
    """Return the path of a test's own tape: tapes/MODULE/TEST.tape.jsonl beside its file."""
    name = ".".join(_names(item))
    plain = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-")[:_LONGEST_NAME]
    if plain != name:  # parameters may differ only in case, or in what a file's name can't hold
        plain += f"-{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    return item.path.parent / "tapes" / item.path.stem / f"{plain}{SUFFIX}"


class TapedTest:
    """One marked test, from its set-up to its end. As a context manager it records or replays the body."""

    def __init__(self, item: pytest.Function, marker: pytest.Mark, session_start_ns: int) -> None:
        self.overruled: list[str] = []  # a clause for each file that differs here and was read from the tape
        self._session_start_ns = session_start_ns
        self._item = item
        self._marker = marker
        self._options = dict(marker.kwargs)
        self._trace = self._options.pop("trace", None) or next(iter(marker.args), None)
        self._exact = self._options.pop("exact", False)
        self._path = tape_path(item)
        self._store = ""
        self._harness: Player | Recorder | None = None

    def prepare(self) -> Player | Recorder:
        """Return the test's player or recorder. It comes before any fixture, whose client may need a key."""
        if self._harness is None:
            self._harness = self._choose()
            if isinstance(self._harness, Player):
                variables = environment.enter(self._harness.tape)
                self._item.addfinalizer(lambda: environment.leave(variables))
                self._harness._options.surroundings.own_environment = self._trace is None
                self._follow_monkeypatch()
                self._follow_files()
        return self._harness

    def _follow_monkeypatch(self) -> None:
        """Let the variables that the test or its fixtures set or delete win over the tape's."""

        def choose(wrapped: Any, _monkeypatch: Any, args: Any, kwargs: Any) -> Any:
            chosen_by_test.add(str(args[0] if args else kwargs.get("name")))
            return wrapped(*args, **kwargs)

        patch = Patcher("a marked test")
        patch.on_undo(chosen_by_test.clear)
        self._item.addfinalizer(patch.undo)
        for method in ("setenv", "delenv"):
            patch.wrap(pytest.MonkeyPatch, method, choose)

    def _follow_files(self) -> None:
        """Have the fixtures' temporary files count as the test's own, and learn which edits go unread."""
        patch = Patcher("a marked test")
        self._item.addfinalizer(patch.undo)
        patch.listen(folders.made_by_fixtures, self._is_made_by_fixtures)
        patch.listen(own.on_overruled, lambda clause: self.overruled.append(inert(clause)))

    def _is_made_by_fixtures(self, path: str) -> bool:
        """Tell whether a path is in pytest's `--basetemp`, or in a temporary folder of this session."""
        config, path = self._item.config, os.path.realpath(path)
        base = config.getoption("basetemp", None)
        if base and inside(path, os.path.realpath(config.invocation_params.dir / base)):
            return True
        temporary = os.path.join(os.path.realpath(scratch.temporary_folder()), "")
        first = path.removeprefix(temporary).partition(os.sep)[0] if path.startswith(temporary) else ""
        with suppress(OSError):
            return bool(first) and os.lstat(temporary + first).st_ctime_ns >= self._session_start_ns
        return False

    def _choose(self) -> Player | Recorder:
        """Make a recorder if the test is to be recorded, and a player if not. Fail it if neither can be."""
        if (
            self._marker.kwargs.keys() - _OPTIONS
            or self._marker.args[1:]
            or self._options.get("match") == Match.LOOSE
        ):
            _fail(
                f"@pytest.mark.replay takes {', '.join(_OPTIONS)}, and never goes live. "
                "For a loose replay or a fork, use `with otel_replay.replay(...)` in the test."
            )
        record = self._item.config.getoption("replay_record")
        if self._trace is None and (record == "all" or (record and not self._path.exists())):
            store = tempfile.TemporaryDirectory(prefix="otel-replay-")
            self._item.addfinalizer(store.cleanup)
            self._store = store.name
            return Recorder(self._item.name, store=self._store)
        if self._trace is None and not self._path.exists():
            _fail(
                f"This test has no tape at {self._path}.\nTo record it for real: {self._command('missing')}"
            )
        try:
            file = parse_trace(self._trace or self._path).file
            return Player(self._item.path.parent / file if file else str(self._trace), **self._options)
        except OtelReplayError as error:
            problem = str(error)
        _fail(problem)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Swap the test's body for a taped one, since an async plugin runs it in a context of its own."""
        self.prepare()
        body = self._item.obj
        self._item.obj = self._wrapped(body)
        try:
            yield
        finally:
            self._item.obj = body

    def _wrapped(self, body: Callable[..., Any]) -> Callable[..., Any]:
        """Return `body` with this object entered around it."""

        def test(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self:
                return body(*args, **kwargs)

        async def async_test(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self:
                return await body(*args, **kwargs)

        callsite.claim(body.__module__)
        return functools.wraps(body)(async_test if inspect.iscoroutinefunction(body) else test)

    def __enter__(self) -> None:
        self.prepare().__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Save the tape of a recorded test that passed, or fail a replayed test that left its tape."""
        __tracebackhide__ = True
        harness = self.prepare()
        if isinstance(harness, Recorder):
            harness.__exit__(kind, error, traceback)
            if error is None:  # a test that fails keeps the tape that it had
                exporting.export(harness.trace_id, self._path, store=self._store)
            elif notes := getattr(error, "__notes__", None):  # they name a trace that is not kept
                notes[:] = [note for note in notes if harness.trace_id not in note]
            return
        try:
            harness.finish(error)
        except OtelReplayError as verdict:
            failure = verdict
        else:
            if self._exact and error is None and not harness.report.exact:
                _fail(str(harness.report))
            return
        found = failure.divergence if isinstance(failure, Diverged) else None
        if found is not None and found.reason is Reason.OUTCOME and isinstance(error, Exception):
            return  # the test's own failure says it better
        if found is not None:
            failure = Diverged(str(dataclasses.replace(found, advice=self._advice())), found)
        raise failure.with_traceback(users_part(traceback)) from None

    def _advice(self) -> str:
        if self._trace is None:
            return f"If the change is meant, record again, for real: {self._command('all')}"
        return (
            "If the change is meant, fork this run with `otel-replay replay --fork-at` and export the fork."
        )

    def _command(self, which: str) -> str:
        file = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
        test = "::".join([file, *_names(self._item)])
        return f"pytest --replay-record={which} {shlex.quote(test)}"


def _fail(message: str) -> NoReturn:
    pytest.fail(inert(message), pytrace=False)
