"""Names the program's code on each tape: its commit, its version, its modules and its packages."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import signal
import sys
from collections.abc import Mapping
from dataclasses import replace
from io import FileIO
from pathlib import Path
from types import ModuleType

from otel_replay._boundary import Patcher, Scope, Session, codebase, outcomes, process_scope
from otel_replay._boundary.session import before_first_event
from otel_replay._data.code import Code
from otel_replay._data.system import native_os
from otel_replay._deliver import routes
from otel_replay._settings import settings
from otel_replay.tape import Input

_MOST_MODULES = 200
_GIT_MILLISECONDS = 2000
# Where builds and hosts leave the commit, for an image that has no repository.
_COMMIT_VARIABLES = """GIT_COMMIT GIT_SHA SOURCE_COMMIT DD_GIT_COMMIT_SHA HEROKU_BUILD_COMMIT
    RAILWAY_GIT_COMMIT_SHA RENDER_GIT_COMMIT VERCEL_GIT_COMMIT_SHA""".split()  # noqa: SIM905

_checksum = functools.cache(codebase.checksum)  # as near as we come to the source that was loaded


class _Named:
    """What one run's tape has said of the code so far."""

    def __init__(self) -> None:
        self.said: Input | None = None


def install(_module: ModuleType, patch: Patcher) -> None:
    """Name the code as a tape begins, and again as it ends if more has been imported."""
    patch.listen(before_first_event, _name)
    patch.listen(outcomes.before_outputs, _name_again)


def _name(scope: Scope) -> None:
    named, now = scope.session.state(_Named), _present(len(sys.modules))
    if named.said is not now:
        named.said = now
        scope.session.keep_input(scope, replace(now))


def _name_again(session: Session) -> None:
    if _Named in session.states:
        _name(Scope(session))


@functools.lru_cache(maxsize=1)
def _present(_modules_loaded: int) -> Input:
    """Return the code of this process, which is looked at again only after an import."""
    paths = dict(list(codebase.own_modules().items())[:_MOST_MODULES])
    tree = codebase.working_tree(next(iter(paths.values()))) if paths else None
    commit, dirty = _checkout(tree) if tree else ("", None)
    resource = routes.resource(settings())
    commit = commit or _commit_of_the_build(resource)
    modules = {name: _checksum(path) for name, path in paths.items()}
    version = str(resource.get("service.version", ""))
    return Code(commit, dirty, version, codebase.packages_in_use(), modules).as_input()


def _commit_of_the_build(resource: Mapping[str, object]) -> str:
    named = (resource.get("vcs.ref.head.revision"), *map(os.environ.get, _COMMIT_VARIABLES))
    return str(next(filter(None, named), ""))


@functools.cache
def _checkout(tree: Path) -> tuple[str, bool | None]:
    return codebase.commit(tree), _is_dirty(tree)


def _is_dirty(tree: Path) -> bool | None:
    """Ask git whether a tracked file has changed. Return None if it can't be asked, or can't tell.

    No child is started in a replay, nor in a program that would notice its end. `subprocess` is not used,
    since the program's tests may have mocked it.
    """
    scope = process_scope()
    if sys.platform == "win32" or (scope and scope.session.replaying):
        return None
    if signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
        return None
    with contextlib.suppress(OSError):
        return _ask_git(["-C", str(tree), "-c", "core.fsmonitor=", "status", "--porcelain", "-uno"])
    return None


def _ask_git(arguments: list[str]) -> bool | None:
    """Tell whether a git command prints anything. Return None if it fails or takes too long."""
    reading, writing = native_os.pipe()
    with FileIO(reading) as output:
        with FileIO(writing, "w"):
            streams = [
                (os.POSIX_SPAWN_DUP2, writing, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            command = ["git", "--no-optional-locks", *arguments]
            child = native_os.posix_spawnp("git", command, os.environ, file_actions=streams)
        waiting = select.poll()
        waiting.register(reading, select.POLLIN)
        printed = output.read(1) if waiting.poll(_GIT_MILLISECONDS) else None
        if printed != b"":
            native_os.kill(child, signal.SIGKILL)
        status = native_os.waitpid(child, 0)[1]
    return True if printed else None if status else False
