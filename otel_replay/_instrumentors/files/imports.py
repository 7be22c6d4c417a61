"""Lets a replay import the modules that it has written. The import system does not use `open` or `os`."""

from __future__ import annotations

import _io
import os
from importlib import _bootstrap_external, machinery
from types import ModuleType, SimpleNamespace
from typing import Any

from otel_replay._boundary import Original, Patcher, current, require
from otel_replay._guard.overlay.changes import Overlay
from otel_replay._instrumentors.files import answers
from otel_replay._instrumentors.files.answers import Question
from otel_replay._instrumentors.files.ledger import Ledger, ledger_of
from otel_replay._instrumentors.files.view import overlay_of


def _overlay_over(path: Any) -> Overlay | None:
    """Return the calling replay's overlay, if that has changed `path` or something in it."""
    scope = current()
    if scope is None or not scope.session.replaying:
        return None
    if scope.session.state(Ledger).begun:
        ledger_of(scope)  # which shows the modules that skipped tools have written
    overlay = overlay_of(scope)
    is_changed = overlay is not None and overlay.roots and isinstance(path, str) and overlay.reaches(path)
    return overlay if is_changed else None


def _check_source(path: Any, status: os.stat_result) -> None:
    """Say so if a replay imports a module as the recorded run left it, before it has come to that change."""
    scope = current()
    if scope is None or not scope.session.replaying or scope.root or not str(path).endswith(".py"):
        return
    if "-packages" not in path and path.startswith(folder := os.path.join(scope.session.folder, "")):
        name = path.removeprefix(folder).replace(os.sep, "/")
        for kind in ("overwrite", "add", "move"):
            for found in scope.session.inputs(answers.KIND, f"{Question.WRITE}:{kind} {name}")[:1]:
                before = answers.loads(found.content)
                if before and before.status and not before.errno and before.size != status.st_size:
                    scope.session.mark_inexact(
                        f"it imported {name} as it is now, and the recorded run changed it"
                    )


def _status(wrapped: Original, path: Any) -> Any:
    if (overlay := _overlay_over(path)) is None:
        _check_source(path, status := wrapped(path))
        return status
    status = os.stat(path)
    if os.path.isdir(path):  # a finder lists a folder again when its time has changed
        return SimpleNamespace(st_mode=status.st_mode, st_mtime=(status.st_mtime, overlay.changes))
    return status


def _list(wrapped: Original, finder: Any) -> None:
    wrapped(finder)
    if _overlay_over(finder.path) is not None and os.path.isdir(finder.path):
        finder._path_cache = set(os.listdir(finder.path))


def _read(wrapped: Original, loader: Any, path: Any) -> Any:
    if _overlay_over(path) is None:
        return wrapped(loader, path)
    with open(path, "rb") as file:
        return file.read()


def _keep_bytecode(wrapped: Original, loader: Any, source_path: Any, *args: Any) -> None:
    if _overlay_over(source_path) is None:
        wrapped(loader, source_path, *args)


def _open_archive(path: str) -> Any:
    return _io.open_code(path) if _overlay_over(path) is None else open(path, "rb")


def _install_for_archives(module: ModuleType, patch: Patcher) -> None:
    patch.set(module, "_io", SimpleNamespace(**vars(_io) | {"open_code": _open_archive}))


def install(patch: Patcher) -> None:
    """Have the import system look through the overlay, and keep no bytecode of what it finds there."""
    external: Any = _bootstrap_external
    require(machinery.FileFinder, "_path_cache")
    patch.intercept(external._path_stat, _status)
    patch.intercept(external.FileFinder._fill_cache, _list)
    patch.intercept(external.FileLoader.get_data, _read)
    patch.intercept(external.SourceFileLoader._cache_bytecode, _keep_bytecode)
    patch.later("zipimport", _install_for_archives)
