"""Objects that stand between a replay and a real file, and keep in memory what is written to them.

A compressor, an archive and a memory map that are older than the replay would write that out later,
for real, or straight away without a call that could be sent to the overlay.
"""

from __future__ import annotations

import io
import os
import weakref
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, guarding, untracked
from otel_replay._guard import files as guarded
from otel_replay._instrumentors.files import open_files

# By module: its class of compressed files, and the attribute that holds the file beneath one.
_COMPRESSORS = {
    "gzip": ("GzipFile", "fileobj"),
    "bz2": ("BZ2File", "_fp"),
    "lzma": ("LZMAFile", "_fp"),
    "compression.zstd": ("ZstdFile", "_fp"),
}
_OPERATORS = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_ARRAY_CHANGES = ("__setitem__", "fill", "put", "sort", *(f"__i{name}__" for name in _OPERATORS.split()))

_own_maps: weakref.WeakSet[Any] = weakref.WeakSet()  # those of a replay's copies


def install(older: list[Any], patch: Patcher) -> None:
    """Drop what a replay writes to an older compressed file, and refuse to change an older archive or map.

    `older` are the file objects that exist now.
    """
    for text in [each for each in older if type(each) is io.TextIOWrapper]:
        if type(getattr(text, "buffer", None)).__module__.startswith(tuple(_COMPRESSORS)):
            open_files.texts.add(text)
    for name in _COMPRESSORS:
        patch.later(name, _install_compressor)
    patch.later("zipfile", lambda module, _: patch.wrap(module, "ZipFile._writecheck", _add_to_archive))
    patch.later("numpy", _install_maps)


def _install_compressor(module: ModuleType, patch: Patcher) -> None:
    name, beneath = _COMPRESSORS[module.__name__]
    kind = getattr(module, name)
    for method in ("write", "flush", "close"):
        patch.wrap(kind, method, partial(_compress, method, beneath))
    patch.intercept(module.open, _open_compressed)


def _open_compressed(wrapped: Original, /, *args: Any, **kwargs: Any) -> Any:
    file = wrapped(*args, **kwargs)
    if type(file) is io.TextIOWrapper:
        open_files.texts.add(file)
    return file


def _compress(method: str, beneath: str, wrapped: Original, file: Any, args: Any, kwargs: Any) -> Any:
    if not open_files.diverted(getattr(file, beneath, None)):
        return wrapped(*args, **kwargs)
    if method == "close":  # all that it holds is real, and would be lost
        with untracked():
            return wrapped(*args, **kwargs)
    return memoryview(*args, *kwargs.values()).nbytes if method == "write" else None


def _add_to_archive(wrapped: Original, archive: Any, args: Any, kwargs: Any) -> Any:
    if (guard := guarding()) and open_files.diverted(archive.fp):
        guarded.check(guard, "add to the open archive", open_files.real_path(archive.fp))
    return wrapped(*args, **kwargs)


def _install_maps(module: ModuleType, patch: Patcher) -> None:
    patch.wrap(module, "memmap.__new__", _new_map, outside_runs=False)
    for name in _ARRAY_CHANGES:
        patch.wrap(module.memmap, name, _change_map, outside_runs=False)


def _new_map(wrapped: Original, _instance: None, args: Any, kwargs: Any) -> Any:
    array = wrapped(*args, **kwargs)
    if guarding() and not open_files.real_path(args[1] if args[1:] else kwargs["filename"]):
        _own_maps.add(array._mmap)
    return array


def _change_map(wrapped: Original, array: Any, args: Any, kwargs: Any) -> Any:
    is_real = (guard := guarding()) and array.mode in ("r+", "w+") and array._mmap not in _own_maps
    if is_real and array.filename and os.path.exists(array.filename):
        guarded.check(guard, "write through a memory map to", os.path.realpath(array.filename))
    return wrapped(*args, **kwargs)
