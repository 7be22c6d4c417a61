"""Files. A replay's writes go to an overlay that its own reads see, and that is thrown away."""

from __future__ import annotations

import os
import sys
import types
from functools import partial

from otel_replay._boundary import Patcher, Replacement
from otel_replay._boundary.rebinding import builtin
from otel_replay._data.system import native_os
from otel_replay._instrumentors.files import databases, temporary
from otel_replay._instrumentors.files.calls import Open, OpenDescriptor, Redirected
from otel_replay._instrumentors.files.reads import PATH_TESTS, READS
from otel_replay._instrumentors.files.writes import WRITES

# The standard library's private names for `open`, which rebinding leaves alone.
_ALIASES = {"builtins": "open", "bz2": "_builtin_open", "tarfile": "bltn_open", "tokenize": "_builtin_open"}


def install(module: types.ModuleType, patch: Patcher) -> None:
    """Take the place of `open` and of the functions of `os` that deal with files, wherever they are held."""
    opener = Open(builtin(sys.modules["_io"], "open"), "io")
    patch.rebind(opener, OpenDescriptor(native_os.open, "os"))
    for holder, name in _ALIASES.items():
        patch.later(holder, partial(_set_alias, name, opener))
    patch.for_replay(_install_for_replay)


def _set_alias(name: str, opener: Open, module: types.ModuleType, patch: Patcher) -> None:
    if getattr(module, name, None) is opener.__wrapped__:
        patch.set(module, name, opener)


def _install_for_replay(patch: Patcher) -> None:
    replacements: list[Replacement] = [
        Redirected(getattr(native_os, name), "os", operation, name in WRITES)
        for name, operation in (READS | WRITES).items()
        if hasattr(native_os, name)
    ]
    patch.rebind(*replacements)
    for name, operation in PATH_TESTS.items():
        if type(test := getattr(os.path, name)) is types.BuiltinFunctionType:
            patch.set(os.path, name, Redirected(test, os.path.__name__, operation, False))
    patch.later("tempfile", temporary.install)
    patch.later("sqlite3", databases.install)
