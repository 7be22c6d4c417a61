"""The run's own temporary files in a command's words. Each has another name and folder in a replay."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any

from otel_replay._boundary import Session
from otel_replay._data import contexts
from otel_replay._guard import scratch
from otel_replay._guard.temporary import own_names
from otel_replay._instrumentors.files import digests
from otel_replay._instrumentors.files.authors import TEMPORARY
from otel_replay._instrumentors.files.findings import Findings
from otel_replay._instrumentors.files.ledger import Ledger

_PATH = re.compile(r"""[^\s'"=<>|;&(),@]+""")  # in an option or a shell's command
_RANDOM, _FOLDER = "XXXXXXXX", "$TMPDIR"


class _Contents:
    """A replay's record of what each temporary file held when a command last named it."""

    def __init__(self) -> None:
        self.by_path: dict[str, str] = {}


def generalise(args: Any, session: Session) -> tuple[Any, dict[str, str]]:
    """Return a command's word or words as any run has them, and context fields that tell its files apart.

    A file's random name is paired with the recorded one, and its content has to be the same.
    """
    if (ledger := session.states.get(Ledger)) is not None:  # the command may write to what is open
        ledger.seal(*ledger.unsealed)
    words = args if isinstance(args, list) else [args]
    texts = [word for word in words if isinstance(word, str) and own_names(word)]
    if not texts or session.format == 1:
        return args, {}
    names = [name for text in texts for name in own_names(text)]
    fields = {f"{contexts.MOVABLE}temporary name {n}": name for n, name in enumerate(names, 1)}
    paths = [
        path
        for text in texts
        for path in ([text] if os.path.isfile(text) else _PATH.findall(text))
        if own_names(path)
    ]
    for number, path in enumerate(paths, 1):
        if content := _content(path, session):
            fields[f"{contexts.OPTIONAL}temporary file {number}"] = content
    # A replay makes in its scratch folder what the program wants in the temporary one.
    guard, findings = (
        session.guard(session.background) if session.background else None,
        session.states.get(Findings),
    )
    folders = [guard.paths.overlay.temporary_folder()] if guard else []
    if findings and findings.begun and TEMPORARY in findings.folders.recorded:
        folders.append(findings.folders.recorded[TEMPORARY])
    folders += [os.path.realpath(folder := scratch.temporary_folder()), folder]
    start = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, folders))})(?=[/\\])")
    random = re.compile("|".join(names))
    words = [random.sub(_RANDOM, start.sub(_FOLDER, word)) if word in texts else word for word in words]
    return words if isinstance(args, list) else words[0], fields


def _content(path: str, session: Session) -> str:
    """Describe a file. Return "" if there is none, or if a skipped command may be its latest writer."""
    content = ""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            content = digests.describe(file, os.fstat(file.fileno()).st_size)
    if session.replaying:
        known = session.state(_Contents).by_path
        if known.get(path) == content:
            return ""
        known[path] = content
    return content
