"""Whose code a stack frame runs: the user's, a library's, or machinery that stays off the tape."""

from __future__ import annotations

import os
import re
import sys
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any

from otel_replay._boundary.imports import is_running


class Role(Enum):
    """What a module's code is to a run, which decides how much of what it does goes on the tape."""

    USER = auto()  # the program's own code: all of it is recorded
    LIBRARY = auto()  # recorded like the user's code
    RETRY = auto()  # its waits are recorded, its jitter, deadlines and idempotency keys are not
    QUIET = auto()  # reads the real clock and waits for real
    PLUMBING = auto()  # quiet, and starts tasks and timers on its caller's behalf
    RELAY = auto()  # like plumbing, and also reads values on its caller's behalf
    TELEMETRY = auto()  # what it sends is never recorded, and is dropped on replay
    LOOKUP = auto()  # asks about the machine or serves a debugger: runs for real, off the tape


_MODULES = {
    Role.RETRY: """openai._base_client anthropic._base_client groq._base_client botocore.endpoint
        botocore.retries botocore.retryhandler urllib3.util.retry cohere.core.http_client
        mistralai.utils.retries mistralai.client.utils.retries huggingface_hub.utils._http tenacity backoff
        stamina
        django.core.handlers.asgi""",  # it races its tasks outside the server span, where no run sees who won
    Role.QUIET: """otel_replay opentelemetry httpx httpx2 httpcore httpcore2 h2 urllib3 requests aiohttp
        botocore google.auth google.oauth2 azure.core azure.identity msal grpc structlog loguru rich
        tqdm colorama uvicorn gunicorn hypercorn werkzeug.serving pytest _pytest pluggy pytest_asyncio
        xdist execnet hypothesis coverage sentry_sdk logfire langsmith langfuse ddtrace filelock psycopg
        psycopg_pool sqlalchemy.pool sqlalchemy.engine sqlalchemy.sql.compiler cachetools freezegun
        IPython ipykernel jupyter_client comm""",
    Role.PLUMBING: """asyncio anyio concurrent threading contextlib uvloop wrapt otel_replay._boundary
        opentelemetry.instrumentation sentry_sdk.integrations ddtrace.contrib""",
    Role.RELAY: """random uuid datetime _pydatetime email.utils statistics timeit functools time_machine
        otel_replay._instrumentors otel_replay._boundary.patching otel_replay._boundary.values
        otel_replay._boundary.faults otel_replay._boundary.rebinding""",
    Role.TELEMETRY: """opentelemetry.exporter opentelemetry.sdk otel_replay._record otel_replay._deliver
        otel_replay._exit otel_replay._web.capture otel_replay._web.exchange otel_replay._runs.process_run
        otel_replay._runs.span_runs sentry_sdk.transport
        sentry_sdk.worker sentry_sdk.sessions sentry_sdk.monitor langsmith._internal._background_thread
        agents.tracing.processors crewai.telemetry posthog huggingface_hub.utils._telemetry
        ddtrace.internal bugsnag rollbar""",
    Role.LOOKUP: """platform distro ctypes.util openai._utils._sync anthropic._utils._sync groq._utils._sync
        bdb pdb ipdb pudb debugpy pydevd _pydevd_bundle _pydev_bundle IPython.core.history
        ipykernel.iostream ipykernel.heartbeat ipykernel.parentpoller coverage.sqlitedb coverage.sqldata""",
}
_ROLES = {module: role for role, modules in _MODULES.items() for module in modules.split()}
# These read the clock or draw for whoever calls them: a deadline, an expiry, a stamp in a file. That is
# recorded if the caller's own reads are, and as optional values. The role of each holds for all else.
_HELPERS = """tenacity backoff stamina cachetools collections.abc sched gzip zipfile tarfile shutil zipapp
    email mailbox calendar xmlrpc.client urllib.robotparser""".split()  # noqa: SIM905
_STDLIB = (os.path.dirname(getattr(os, "__file__", None) or sys.executable) + os.sep, "<frozen ")
# The folder of a frozen program, such as PyInstaller makes. All of its modules lie there side by side.
_BUNDLE = getattr(sys, "_MEIPASS", os.path.dirname(sys.executable)) if getattr(sys, "frozen", False) else ""
_COMPREHENSION = re.compile(r"(\.<locals>)?\.?<(list|set|dict)comp>")
_LAUNCHERS = ("", "otel_replay", "click", "typer", "anyio", "uvloop")
# It is the reader where a pool's job is itself a clock or a draw, as in `pool.submit(uuid4)`.
_JOB_RUNNER = "otel_replay._instrumentors.concurrency.jobs:Job.run"
_MOST_ORIGINS = 50_000


def _imports_under_way() -> Collection[object]:
    """Return importlib's own table of the modules that are being imported, which is mostly empty.

    This module must be in it right now. If it isn't, the table has moved, and the result is never empty.
    """
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", None)
    return locks if isinstance(locks, dict) and __name__ in locks else ("unknown",)


imports_under_way = _imports_under_way()  # while it is empty, a read is spared a walk up the stack
# Whether importlib still marks the spec of a module that is being imported, as it must have this one's.
_MARKS_IMPORTS = is_running(__spec__)


@dataclass(slots=True, frozen=True)
class Origin:
    """A function, as the tape names it, and what follows from its role."""

    name: str  # module:qualified.name
    shape: int  # survives a rename or a move
    package: str  # empty for the user's code
    role: Role
    code: CodeType  # held so that its id stays its own
    records_reads: bool  # the values that it reads go on the tape
    records_waits: bool  # its timers, waits and jobs have a place in the run's order
    relays_reads: bool  # a value that it reads is its caller's
    relays_starts: bool  # a task or timer that it starts is its caller's
    serves_process: bool  # what it does is no part of any run
    decides_caller: bool  # `caller` may stop at it
    is_helper: bool  # its reads and sleeps are on the tape if its caller's are


origins: dict[int, Origin] = {}  # by the id of their code; hot paths look here first
_claimed: set[str] = set()


def claim(module: str) -> None:
    """Count the package of `module` as the user's own, even where it is installed like a library."""
    package = module.partition(".")[0]
    if package not in _claimed:
        _claimed.add(package)
        origins.clear()


def classify(role: Role, *modules: str) -> None:
    """Give a role to modules and all below them. For instrumentors that know their library."""
    _ROLES.update(dict.fromkeys(modules, role))
    origins.clear()


def origin(frame: FrameType) -> Origin:
    """Return the function that `frame` runs."""
    return origins.get(id(frame.f_code)) or _describe(frame.f_code, frame.f_globals)


def module_name(namespace: dict[str, Any]) -> str:
    """Return a module's name; for a script, the name that it has when imported."""
    name = str(namespace.get("__name__"))
    if name != "__main__":
        return name
    if spec := namespace.get("__spec__"):
        return str(spec.name)
    return os.path.splitext(os.path.basename(namespace.get("__file__") or name))[0]


def function_name(code: CodeType) -> str:
    """Return a function's qualified name, the same on every Python."""
    # Comprehensions have frames of their own before Python 3.12 only.
    return _COMPREHENSION.sub("", code.co_qualname) or "<module>"


def shape(code: CodeType) -> int:
    """Return a checksum of a function's bytecode, by which a replay follows a rename."""
    return zlib.crc32(code.co_code)


def _describe(code: CodeType, namespace: dict[str, Any]) -> Origin:
    """Work out the origin of a function from its module's globals, and remember it."""
    module = module_name(namespace)
    is_script = namespace.get("__name__") == "__main__"
    role = role_of(module, str(namespace.get("__file__") or code.co_filename), is_script)
    if module == "asyncio.base_events" and code.co_name == "time":
        role = Role.RELAY
    package = "" if role is Role.USER else module.partition(".")[0]
    if len(origins) > _MOST_ORIGINS:
        origins.clear()
    serves_process = role in (Role.TELEMETRY, Role.LOOKUP)
    name = f"{module}:{function_name(code)}"
    runs_job = name == _JOB_RUNNER
    found = origins[id(code)] = Origin(
        name,
        shape(code),
        package,
        role,
        code,
        records_reads=role in (Role.USER, Role.LIBRARY) or runs_job,
        records_waits=role in (Role.USER, Role.LIBRARY, Role.RETRY),
        relays_reads=role is Role.RELAY and not runs_job,
        relays_starts=role in (Role.PLUMBING, Role.RELAY),
        serves_process=serves_process,
        decides_caller=role is Role.USER or serves_process or code.co_name == "<module>",
        is_helper=role in (Role.QUIET, Role.RETRY) and (module in _HELPERS or package in _HELPERS),
    )
    return found


def role_of(module: str, path: str, is_script: bool) -> Role:
    """Return the role of a module, going by where its file lies and then by its name."""
    if _BUNDLE and path.startswith(_BUNDLE + os.sep):
        # The program's own modules count as installed ones, which are the user's once they are claimed.
        standard = not is_script and module.partition(".")[0] in sys.stdlib_module_names
        installed = not is_script and not standard
    else:
        installed = "site-packages" in path or "dist-packages" in path
        standard = not installed and path.startswith(_STDLIB)
    if not (installed or standard or module.startswith(("otel_replay.", "_pydev"))):
        return Role.USER
    prefix = module
    while prefix:
        if prefix in _ROLES:
            return _ROLES[prefix]
        prefix = prefix.rpartition(".")[0]
    if standard:
        return Role.QUIET
    return Role.USER if module.partition(".")[0] in _claimed else Role.LIBRARY


def caller(frame: FrameType | None) -> tuple[Role, FrameType | None]:
    """Tell on whose behalf `frame` runs: USER with the user's frame, TELEMETRY, LOOKUP, or else LIBRARY.

    An installed package that is being imported counts as LOOKUP.
    """
    while frame is not None:
        found = origins.get(id(frame.f_code)) or origin(frame)
        if found.decides_caller:
            if not found.package or (found.serves_process and not found.name.startswith("otel_replay.")):
                return found.role, frame
            if found.code.co_name == "<module>" and _being_imported(frame):
                return Role.LOOKUP, frame
        frame = frame.f_back
    return Role.LIBRARY, None


def _being_imported(frame: FrameType) -> bool:
    """Tell whether `frame`, which runs the top level of a module, does so for an import."""
    spec = frame.f_globals.get("__spec__")
    if _MARKS_IMPORTS:
        return is_running(spec)
    return spec is not None and frame.f_globals.get("__name__") != "__main__"


def housekeeping(frame: FrameType | None) -> bool:
    """Tell whether `frame` belongs to a package's import, a platform look-up or a debugger."""
    return caller(frame)[0] is Role.LOOKUP


def describe(frame: FrameType | None) -> str:
    """Return where `frame` is, as in "agent.py:41 in plan"."""
    if frame is None:
        return ""
    code = frame.f_code
    return f"{code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno} in {code.co_name}"


def user_frame() -> FrameType | None:
    """Return the innermost frame of the user's own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and origin(frame).role is not Role.USER:
        frame = frame.f_back
    return frame


def straight_from_main() -> bool:
    """Tell whether a script got here by itself, with no server, worker or test runner on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = origin(frame).package
        if package in ("socketserver", "threading", "multiprocessing", "unittest"):
            return False
        if package not in _LAUNCHERS and package not in sys.stdlib_module_names:
            return False
        frame = frame.f_back
    return True


def call_site() -> str:
    """Return where the user's code is now, as in "agent.py:41 in plan"."""
    return describe(user_frame())
