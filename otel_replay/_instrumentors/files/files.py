"""Files. A replay's writes go to an overlay that is thrown away, and what a run writes is compared.

`calls` has what the program calls. For a replay, `reads` and `writes` do its work on the overlay. In
every run, `opening` and `entries` tell the `ledger` what the run's own code has changed.
"""

from __future__ import annotations

import os
import shutil
import sys
import types
from functools import partial

from otel_replay._boundary import Patcher
from otel_replay._boundary.rebinding import builtin
from otel_replay._data.system import native_os
from otel_replay._guard import paths
from otel_replay._instrumentors.files import arrow, databases, imports, layers, open_files, temporary
from otel_replay._instrumentors.files.calls import ChangeFolder, Function, Open, OpenDescriptor
from otel_replay._instrumentors.files.entries import FOLLOWERS, delete_tree
from otel_replay._instrumentors.files.reads import PATH_TESTS, READS
from otel_replay._instrumentors.files.writes import WRITES

_FOLLOWED = (*FOLLOWERS, "chdir")  # the other functions of `os` are replaced only once there is a replay
# The standard library's private names for `open`, which rebinding leaves alone.
_ALIASES = {"builtins": "open", "bz2": "_builtin_open", "tarfile": "bltn_open", "tokenize": "_builtin_open"}


def install(module: types.ModuleType, patch: Patcher) -> None:
    """Take the place of `open` and of the functions of `os` that deal with files, wherever they are held."""
    opener = Open(builtin(sys.modules["_io"], "open"), "io")
    followed = map(_replacement, _FOLLOWED)
    patch.rebind(opener, OpenDescriptor(native_os.open, "os"), *followed)
    for holder, name in _ALIASES.items():
        patch.later(holder, partial(_set_alias, name, opener))
    patch.for_replay(_install_for_replay)
    patch.for_replay(imports.install)
    patch.for_replay(_install_readers)
    patch.later("pyarrow", arrow.install)


def _replacement(name: str) -> Function:
    kind = ChangeFolder if name == "chdir" else Function
    return kind(builtin(native_os, name), "os", (READS | WRITES)[name], name in WRITES)


def _set_alias(name: str, opener: Open, module: types.ModuleType, patch: Patcher) -> None:
    if getattr(module, name, None) is opener.__wrapped__:
        patch.set(module, name, opener)


def _install_readers(patch: Patcher) -> None:
    for name in arrow.READERS:
        patch.later(name, arrow.install_readers)


def _install_for_replay(patch: Patcher) -> None:
    names = [name for name in READS | WRITES if name not in _FOLLOWED and hasattr(native_os, name)]
    patch.rebind(*map(_replacement, names))
    for name, operation in PATH_TESTS.items():
        if type(test := getattr(os.path, name)) is types.BuiltinFunctionType:
            patch.set(os.path, name, Function(test, os.path.__name__, operation, False))
    patch.later("tempfile", temporary.install)
    patch.later("sqlite3", databases.install)
    patch.intercept(shutil.rmtree, delete_tree)
    layers.install(open_files.find_older(), patch)
    paths.on_begin.append(open_files.begin)
    paths.on_end.append(open_files.end)
    for undo in (paths.on_begin.clear, paths.on_end.clear, open_files.take_off):
        patch.on_undo(undo)
