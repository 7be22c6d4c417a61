"""Lets a replayed program use the recorded and the present name of a folder together."""

from __future__ import annotations

import inspect
import os
import pathlib
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from importlib.machinery import FileFinder
from typing import Any

from otel_replay._boundary import Patcher, Session, current, require_parameters, untracked
from otel_replay._instrumentors.machine.folders import here, present, told

_CHILD = ("args", "executable", "preexec_fn", "close_fds", "pass_fds", "cwd", "env")
_LOADERS = {
    "importlib.util": ("spec_from_file_location", 1),
    "runpy": ("run_path", 0),
    "ctypes": ("CDLL.__init__", 0),
}


def install(patch: Patcher) -> None:
    """Patch what compares paths, finds modules and starts commands."""
    for name in ("relative_to", "is_relative_to"):
        patch.wrap(pathlib.PurePath, name, _relative_to, outside_runs=False)
    patch.intercept(os.path.relpath, _relpath)
    if subprocess.Popen.__module__ == "subprocess":
        start = inspect.unwrap(vars(subprocess.Popen)["_execute_child"])  # beneath other patches of ours
        require_parameters(start, *_CHILD)
        patch.intercept(start, _start_child)
    for module, (name, index) in _LOADERS.items():
        patch.later(module, partial(_patch_loader, name, index))
    sys.path_hooks.insert(0, _find_modules)
    patch.on_undo(lambda: sys.path_hooks.remove(_find_modules))


def _patch_loader(name: str, index: int, module: Any, patch: Patcher) -> None:
    """Have a function that loads code from a path, its argument at `index`, load the present folder's."""

    def load(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        paths = {key: here(kwargs[key]) for key in ("location", "path_name") if key in kwargs}
        return wrapped(
            *args[:index], *map(here, args[index : index + 1]), *args[index + 1 :], **kwargs | paths
        )

    patch.wrap(module, name, load, outside_runs=False)


def _relative_to(wrapped: Any, path: Any, args: Any, kwargs: Any) -> Any:
    """Compare two paths by what they mean, since one may come from `__file__` and one from `getcwd`."""
    if len(args) != 1:
        return wrapped(*args, **kwargs)
    ours, other = here(path), here(args[0])
    if (ours is path) == (other is args[0]):
        return wrapped(*args, **kwargs)
    with untracked():
        return getattr(type(path)(ours), wrapped.__name__)(other, **kwargs)


def _relpath(original: Any, path: Any, start: Any = None) -> Any:
    scope = current()
    if scope is None or not scope.session.replaying or not path:
        return original(path, start)
    both = [here(os.path.abspath(each)) for each in (path, start or os.curdir)]
    return original(*both) if isinstance(both[0], str) else original(path, start)


def _start_child(original: Any, popen: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Have a command that runs for real work in the present folders, wherever it names the recorded ones."""
    sessions = [session for session in told if not session.ended]
    if not sessions or len(args) < len(_CHILD):
        return original(popen, *args, **kwargs)

    def meant(word: Any) -> Any:
        if isinstance(word, list | tuple):
            return list(map(meant, word))
        if isinstance(word, Mapping):
            return {name: meant(value) for name, value in word.items()}
        if not isinstance(word, str | os.PathLike) or not isinstance(text := os.fspath(word), str):
            return word
        for session in sessions:
            if names := "|".join(re.escape(then) for then in told[session]):
                pattern = rf"(?<![\w./-])(?:{names})(?![\w.-])[^\s'\":;]*"
                text = re.sub(pattern, partial(_present, session), text)
        return word if text == os.fspath(word) else text

    return original(popen, *map(meant, args[: len(_CHILD)]), *args[len(_CHILD) :], **kwargs)


def _present(session: Session, path: re.Match[str]) -> str:
    return present(session, path[0])


def _find_modules(entry: str) -> Any:
    """Have an entry of `sys.path` under a recorded folder find the modules of the present one."""
    found = here(entry)
    for hook in sys.path_hooks if found is not entry else ():
        if hook is not _find_modules:
            try:
                return hook(found)
            except ImportError:
                continue
    if found is not entry:  # or another hook would look in the folder that the tape names
        return FileFinder(found)
    raise ImportError
