"""Finds out which code this process runs: the user's modules, their commit, and the packages in use."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import zlib
from io import FileIO
from pathlib import Path
from types import ModuleType

from otel_replay._boundary import callsite
from otel_replay._data.system import native_os

_COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
# A line of a distribution's RECORD that names a module, without its extension.
_RECORDED_MODULE = re.compile(rb"\n([\w/]++)(?:\.[\w-]++)??\.(?:py|so|pyd),")
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RECORD_BYTES = 4096  # its first lines are enough to find the package


def own_modules() -> dict[str, str]:
    """Return the source file of each of the user's modules that is loaded, by name, a script's first."""
    found = {}
    for module in list(sys.modules.values()):
        if type(module) is ModuleType:  # a lazy one would load at a look
            path = module.__dict__.get("__file__")
            if type(path) is str and path.endswith(".py") and _is_the_users(module.__dict__, path):
                found[callsite.module_name(module.__dict__)] = path
    return found


def _is_the_users(namespace: dict[str, object], path: str) -> bool:
    is_script = namespace.get("__name__") == "__main__"
    role = callsite.role_of(callsite.module_name(namespace), path, is_script)
    return role is callsite.Role.USER and not path.startswith(_OURS)


def read_file(path: str | Path, size: int = -1) -> bytes:
    """Return a file's first bytes, or none if it can't be read. A test's mock of `open` sees nothing."""
    try:
        with FileIO(path) as file:
            return file.read(size)
    except (OSError, ValueError):
        return b""


def _text(path: Path) -> str:
    return os.fsdecode(read_file(path)).strip()


def checksum(path: str) -> str:
    """Return a short checksum of a source file that ignores the kind of line ends."""
    return format(zlib.crc32(read_file(path).replace(b"\r", b"")), "08x")


def working_tree(path: str) -> Path | None:
    """Return the top of the git working tree that holds the file `path`, if any."""
    folders = Path(path).absolute().parents
    return next((folder for folder in folders if native_os.access(folder / ".git", os.F_OK)), None)


def commit(tree: Path) -> str:
    """Return the commit that is checked out in a working tree, or "". Production seldom has `git` itself."""
    # In a linked working tree or a submodule, `.git` is a file that says where the folder is.
    own = tree / (_text(tree / ".git").removeprefix("gitdir: ") or ".git")
    head = _text(own / "HEAD")
    if head.startswith("ref: "):
        shared, ref = own / _text(own / "commondir"), head.removeprefix("ref: ")
        packed = (entry.partition(" ") for entry in _text(shared / "packed-refs").splitlines())
        head = _text(shared / ref) or next((found for found, _, name in packed if name == ref), "")
    return head if _COMMIT.fullmatch(head) else ""


def packages_in_use() -> dict[str, str]:
    """Return the version of each installed distribution whose package has been imported."""
    found: dict[str, str] = {}
    for folder in reversed(sys.path):  # an earlier folder wins
        found |= {name: version for name, version, module in _installed(folder) if module in sys.modules}
    return dict(sorted(found.items()))


@functools.cache
def _installed(folder: str) -> list[tuple[str, str, str]]:
    """Return the name, version and outermost module of each distribution in a folder.

    `importlib.metadata` takes a hundred times as long for this, since it parses all of each one's files.
    """
    found = []
    with contextlib.suppress(OSError, TypeError):
        for entry in native_os.listdir(folder):
            if entry.endswith(".dist-info"):
                name, _, version = entry.removesuffix(".dist-info").rpartition("-")
                name = re.sub(r"[-_.]+", "_", name).lower()
                module = name if name in sys.modules else _outermost(os.path.join(folder, entry, "RECORD"))
                found.append((name.replace("_", "-"), version, module or name))
    return found


def _outermost(record: str) -> str:
    found: list[bytes] = _RECORDED_MODULE.findall(b"\n" + read_file(record, _RECORD_BYTES))
    paths = [path.removesuffix(b"/__init__") for path in found]
    return min(paths, key=lambda path: path.count(b"/"), default=b"").decode().replace("/", ".")
