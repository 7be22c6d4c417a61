"""What libraries fetch once for each machine: tiktoken's tables, the Hugging Face Hub's files, nltk's data.

That is housekeeping. A recording runs it untracked. A replay takes what this machine's cache has, and
never writes to it. Nothing from a tape is ever put in a cache.
"""

from __future__ import annotations

import functools
import inspect
import os
import re
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, Scope, failsafe, require, untracked
from otel_replay._instrumentors.downloads import tiktoken
from otel_replay._instrumentors.downloads.caches import KIND, keeping_house, refuse
from otel_replay.tape import Input

_COMMIT = re.compile(r"[\\/]snapshots[\\/]([0-9a-f]{40})(?:[\\/]|$)")
_OPTIONS = ("repo_type", "revision", "cache_dir")  # which the command `hf download` takes too
_FAILED = b"failed"


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch each library once it is imported."""
    patch.later("tiktoken", tiktoken.install)
    patch.later("huggingface_hub.file_download", functools.partial(_install_hub, "hf_hub_download"))
    patch.later("huggingface_hub._snapshot_download", functools.partial(_install_hub, "snapshot_download"))
    patch.later("nltk.downloader", _install_nltk)


def _install_hub(name: str, module: Any, patch: Patcher) -> None:
    require(module, name)
    patch.intercept(inspect.unwrap(getattr(module, name)), _from_hub)


def _from_hub(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Get a file or a repository, as `from_pretrained` does too. The tape notes which commit that was."""
    scope = keeping_house()
    if scope is None or kwargs.get("local_dir") or kwargs.get("dry_run"):  # the folder is the program's own
        return original(*args, **kwargs)
    given = dict(zip(("repo_id", "filename"), args, strict=False)) | kwargs
    file = "/".join(str(given[key]) for key in ("subfolder", "filename") if given.get(key))
    what = f"{given.get('repo_id')} {file}".strip()
    replays = scope.session.replaying
    recorded = [found.content for found in scope.session.inputs(KIND, f"hub {what}")]
    if replays:
        kwargs |= {"local_files_only": True, "force_download": False}
    try:
        with untracked():
            path = original(*args, **kwargs)
    except Exception as error:
        # Libraries try for files that a repository may not have.
        if replays and _FAILED not in recorded and isinstance(error, FileNotFoundError):
            options = [f"--{key.replace('_', '-')} {given[key]}" for key in _OPTIONS if given.get(key)]
            reason = "The Hugging Face cache of this machine (HF_HOME) does not have it."
            cure = f"Fill it with `{' '.join(['hf download', what, *options])}`."
            refuse(scope, f"download {what}", reason, cure)
        with failsafe("a download"):
            _note(scope, what, _FAILED)
        raise
    commit = match[1].encode() if (match := _COMMIT.search(os.fspath(path))) else b""
    if recorded and commit not in recorded:
        scope.session.note_change(f"the Hugging Face cache holds another revision of {what}")
    _note(scope, what, commit)
    return path


def _note(scope: Scope, what: str, outcome: bytes) -> None:
    scope.session.keep_input(scope, Input(KIND, f"hub {what}", outcome))


def _install_nltk(module: Any, patch: Patcher) -> None:
    require(module, "Downloader.download")
    patch.intercept(module.Downloader.download, _from_nltk)


def _from_nltk(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Download a package. A replay skips that, and nltk itself says how to get one that turns out missing."""
    scope = keeping_house()
    if scope is None:
        return original(*args, **kwargs)
    name = f"nltk {args[1] if len(args) > 1 else kwargs.get('info_or_id')}"
    if scope.session.replaying:
        succeeded = all(found.content != _FAILED for found in scope.session.inputs(KIND, name))
    else:
        with untracked():
            succeeded = original(*args, **kwargs)
    scope.session.keep_input(scope, Input(KIND, name, b"" if succeeded else _FAILED))
    return succeeded
