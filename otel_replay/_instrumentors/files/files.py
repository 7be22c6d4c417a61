"""Files. What a run reads is recorded, what it writes is compared, and a replay changes no real file.

`calls` has what the program calls. `looks`, `reading` and `changing` record the answers, and serve them on
replay. Beneath those, `reads` and `writes` do a replay's work on the overlay. In every run,
 `opening` and `entries` tell the `ledger` what the run's own code has changed.
"""

from __future__ import annotations

import functools
import os
import shutil
import sys
import types
from functools import partial
from typing import Any

from otel_replay._boundary import Patcher, current, fail_open, outcomes, untracked
from otel_replay._boundary.rebinding import builtin
from otel_replay._boundary.supplied import before_live
from otel_replay._data.system import native_os
from otel_replay._guard import paths
from otel_replay._instrumentors.files import (
    arrow,
    changing,
    commands,
    databases,
    foreign,
    imports,
    layers,
    live,
    looks,
    open_files,
    temporary,
)
from otel_replay._instrumentors.files.calls import ChangeFolder, Function, Open, OpenDescriptor
from otel_replay._instrumentors.files.entries import FOLLOWERS, delete_tree
from otel_replay._instrumentors.files.keeping import keep_files
from otel_replay._instrumentors.files.reads import PATH_TESTS, READS
from otel_replay._instrumentors.files.writes import WRITES

_ASKERS = looks.ASKERS | changing.CHANGERS | {"chdir": looks.enter_folder}
# The other functions of `os` are replaced only once there is a replay.
_FOLLOWED = [name for name in {*FOLLOWERS, *_ASKERS} - {"listxattr"} if hasattr(native_os, name)]
# The standard library's private names for `open`, which rebinding leaves alone.
_ALIASES = {"builtins": "open", "bz2": "_builtin_open", "tarfile": "bltn_open", "tokenize": "_builtin_open"}


def install(module: types.ModuleType, patch: Patcher) -> None:
    """Take the place of `open` and of the functions of `os` that deal with files, wherever they are held."""
    opener = Open(builtin(sys.modules["_io"], "open"), "io")
    followed = map(_replacement, sorted(_FOLLOWED))
    patch.rebind(opener, OpenDescriptor(native_os.open, "os"), *followed)
    for holder, name in _ALIASES.items():
        patch.later(holder, partial(_set_alias, name, opener))
    patch.for_replay(_install_for_replay)
    patch.for_replay(imports.install)
    patch.for_replay(foreign.install)
    for name in arrow.READERS:
        patch.later(name, arrow.install_readers)
    patch.later("tempfile", temporary.install)
    patch.later("pyarrow", arrow.install)
    looks.entry_watchers.append(partial(_watch_entries, patch))
    patch.on_undo(looks.entry_watchers.clear)


def _watch_entries(patch: Patcher) -> None:
    """Follow `DirEntry.stat`. This waits for a run's first `scandir`, since it needs `ctypes`."""
    original = os.DirEntry.stat

    @functools.wraps(original)
    def stat(*args: Any, **kwargs: Any) -> Any:
        scope = current()
        if scope is None or scope.root or scope.session.replaying or not args:
            return original(*args, **kwargs)
        return fail_open(looks.entry_status, original, scope, args, kwargs)

    with untracked():
        patch.set_native(os.DirEntry, "stat", stat)


def _replacement(name: str) -> Function:
    kind = ChangeFolder if name == "chdir" else Function
    function = kind(builtin(native_os, name), "os", (READS | WRITES)[name], name in WRITES)
    function.ask = (_ASKERS | {"fstat": looks.open_status}).get(name)
    return function


def _set_alias(name: str, opener: Open, module: types.ModuleType, patch: Patcher) -> None:
    if getattr(module, name, None) is opener.__wrapped__:
        patch.set(module, name, opener)


def _install_for_replay(patch: Patcher) -> None:
    names = [name for name in READS | WRITES if name not in _FOLLOWED and hasattr(native_os, name)]
    patch.rebind(*map(_replacement, names))
    for name, operation in PATH_TESTS.items():
        if type(test := getattr(os.path, name)) is types.BuiltinFunctionType:
            patch.set(os.path, name, Function(test, os.path.__name__, operation, False))
    patch.later("tempfile", temporary.install_for_replay)
    patch.later("sqlite3", databases.install)
    patch.intercept(shutil.rmtree, delete_tree)
    layers.install(open_files.find_older(), patch)
    patch.listen(outcomes.before_outputs, keep_files)
    patch.listen(before_live, live.note_step)
    patch.listen(before_live, commands.note_step)
    paths.on_begin.append(open_files.begin)
    paths.on_end.append(open_files.end)
    for undo in (paths.on_begin.clear, paths.on_end.clear, open_files.take_off):
        patch.on_undo(undo)
