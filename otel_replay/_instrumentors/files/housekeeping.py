"""Which calls on files stay off the tape: those of imports, tracebacks and libraries' own affairs."""

from __future__ import annotations

import os
import re
import sys
from enum import Enum, auto
from types import FrameType

from otel_replay._boundary import Original, callsite, fail_open
from otel_replay._boundary.callsite import Origin, Role

# They read code, certificates or facts about the machine, whoever calls them.
_OFF = frozenset(
    """importlib _frozen_importlib _frozen_importlib_external zipimport runpy pkgutil site sysconfig linecache
    traceback inspect warnings pydoc py_compile compileall ssl mimetypes zoneinfo gettext locale netrc ctypes
    uuid platform multiprocessing subprocess _pytest pytest_cov coverage hypothesis""".split()  # noqa: SIM905
)
_CALLS_ORIGINAL, _CALLS_WRAPPER = Original.__call__.__code__, fail_open.__code__
# Of the packages that stay quiet, such as HTTP clients, these work on the program's files.
_WORKERS = ("filelock", "loguru", "structlog", "aiohttp", "logging")
_PROBES = ("tempfile:_get_default_tempdir", "tempfile:_candidate_tempdir_list")
# Beside the standard library, these only pass a call on.
_CARRIERS = ("wrapt", "aiofiles", "anyio", "trio", "greenlet", "gevent")
_OUR_CARRIERS = tuple(
    f"otel_replay.{module}"
    for module in (
        *("_boundary.faults", "_boundary.patching", "_instrumentors.concurrency", "_record.callbacks"),
        *(
            "_schedule",
            "_api",
            "_instrumentors.files.calls",
            "_instrumentors.files.listed",
            "_instrumentors.files.files",
            "_instrumentors.files.arrow",
        ),
    )
)
# Each begins with a plain "/", which lets a search skip all other characters quickly.
_NEVER = re.compile(  # the kernel's files, and caches of downloads
    r"/(?:(?<=^/)(?:proc|sys|dev(?!/shm/))"
    r"|nltk_data|data-gym-cache|huggingface/hub|(?:models|datasets|spaces)--[^/]+/snapshots)(?:/|$)"
)
_INSTALLED = re.compile(
    r"/(?:(?:site-packages|dist-packages|__pycache__|lib/python3[^/]*)(?:/|$)"
    r"|(?<=^/)(?:usr/(?:local/)?(?:lib\w*|share)|lib\w*|System|nix/store)(?:/|$)"
    r"|(?<=^/)(?:private/)?etc/(?:ssl|pki|localtime|timezone|mime\.types|os-release|hosts|resolv\.conf|fonts))"
)
_LIBRARIES_OWN = re.compile(r"~/(?:\.[^/]+/|Library/|AppData/)|[~$/].*(?i:cache)")


class Caller(Enum):
    """For whom a call on a file is made."""

    PROGRAM = auto()  # the user's code, itself or through the standard library
    LIBRARY = auto()
    NOBODY = auto()  # it is housekeeping, or our own


_callers: dict[str, Caller | None] = {}  # by function; None for one that passes a call on
_MOST_CALLERS = 50_000


def caller() -> Caller:
    """Tell for whom the call is made that the innermost `fail_open` is following."""
    frame: FrameType | None = sys._getframe(2)
    in_wrapper = True
    while frame is not None:
        if in_wrapper or frame.f_code is _CALLS_ORIGINAL:
            in_wrapper = frame.f_code is not _CALLS_WRAPPER
            frame = frame.f_back
            continue
        origin = callsite.origins.get(id(frame.f_code)) or callsite.origin(frame)
        found = Caller.PROGRAM if origin.role is Role.USER else _judge(origin)
        if found is Caller.LIBRARY and callsite.caller(frame)[0] in (Role.LOOKUP, Role.TELEMETRY):
            return Caller.NOBODY
        if found is not None:
            return found
        frame = frame.f_back
    return Caller.PROGRAM  # a thread's whole job, such as `asyncio.to_thread(path.read_text)`


def _judge(origin: Origin) -> Caller | None:
    if origin.name in _callers:
        return _callers[origin.name]
    found: Caller | None = Caller.LIBRARY
    if origin.package in _OFF or origin.name in _PROBES or origin.serves_process:
        found = Caller.NOBODY
    elif origin.package == "otel_replay":
        found = None if origin.name.startswith(_OUR_CARRIERS) else Caller.NOBODY
    elif origin.package in _WORKERS:
        pass
    elif origin.package in _CARRIERS or origin.package in sys.stdlib_module_names:
        found = None
    elif origin.role is Role.QUIET:
        found = Caller.NOBODY
    if len(_callers) < _MOST_CALLERS:
        _callers[origin.name] = found
    return found


def is_housekeeping(who: Caller, path: str, name: str, reads_content: bool) -> bool:
    """Tell whether a call on `path`, which a tape calls `name`, stays off the tape.

    The program's own look at an installed file is recorded, since it may be walking a folder that has
    some. Only their content is not.
    """
    path = path.replace(os.sep, "/")
    if _NEVER.search(path):
        return True
    if who is Caller.PROGRAM and not reads_content:
        return False
    if _INSTALLED.search(path if name[0] in "~$/" else f"./{name}"):
        return True
    return who is Caller.LIBRARY and bool(_LIBRARIES_OWN.match(name))
