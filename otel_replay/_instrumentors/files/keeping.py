"""Copies what a replay has written to the folder that `--keep-files` names."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress

from otel_replay._boundary import Session
from otel_replay._data.system import native_os
from otel_replay._instrumentors.files.findings import stamp
from otel_replay._instrumentors.files.ledger import Ledger

_FOLDERS = {"~": "_home", "$TMPDIR": "_temporary", "": "_root"}  # for what lies outside the working folder

_kept: dict[str, tuple[int, int]] = {}  # by path, each copy's stamp. A later run may write that file again.


def keep_files(session: Session) -> None:
    """As a replay ends, copy each ordinary file that its own code has written, under its name on the tape."""
    ledger, folder = session.states.get(Ledger), session.surroundings.keep_files
    if not (folder and ledger and ledger.begun and ledger.overlay):
        return
    for written in list(ledger.files.values()):
        written.flush()
        if not written.name or not stat.S_ISREG(ledger.mode(written.path)):
            continue
        first, *rest = written.name.split("/")
        try:
            _copy(ledger.real(written.path, read=True), folder, [_FOLDERS.get(first, first), *rest])
        except OSError as error:
            session.mark_inexact(f"--keep-files could not keep {written.name} ({error.strerror})")


def _copy(source: str, folder: str, parts: list[str]) -> None:
    """Copy a file to a path beneath `folder`, through no link. It replaces only its own earlier copy."""
    os.makedirs(folder, exist_ok=True)
    for part in parts[:-1]:
        folder = os.path.join(folder, part)
        with suppress(FileExistsError):
            native_os.mkdir(folder)
        if not stat.S_ISDIR(native_os.lstat(folder).st_mode):
            raise NotADirectoryError(0, "a link or a file is in the way")
    target = os.path.join(folder, parts[-1])
    if _kept.get(target) == stamp(target):
        native_os.unlink(target)
    with open(source, "rb") as old, open(target, "xb") as new:
        shutil.copyfileobj(old, new)
    _kept[target] = stamp(target)
