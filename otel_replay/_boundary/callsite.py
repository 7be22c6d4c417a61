"""Whose code a stack frame runs: the user's, a library's, or machinery that stays off the tape."""

from __future__ import annotations

import importlib._bootstrap
import os
import re
import sys
import zlib
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any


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
        stamina""",
    Role.QUIET: """otel_replay opentelemetry httpx httpx2 httpcore httpcore2 h2 urllib3 requests aiohttp
        botocore google.auth google.oauth2 azure.core azure.identity msal grpc structlog loguru rich
        tqdm colorama uvicorn gunicorn hypercorn werkzeug.serving pytest _pytest pluggy pytest_asyncio
        xdist execnet hypothesis coverage sentry_sdk logfire langsmith langfuse ddtrace filelock psycopg
        psycopg_pool sqlalchemy.pool sqlalchemy.engine sqlalchemy.sql.compiler cachetools freezegun""",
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
        bdb pdb ipdb pudb debugpy pydevd _pydevd_bundle _pydev_bundle""",
}
_ROLES = {module: role for role, modules in _MODULES.items() for module in modules.split()}
_STDLIB = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_COMPREHENSION = re.compile(r"(\.<locals>)?\.?<(list|set|dict)comp>")
_LAUNCHERS = ("", "otel_replay", "click", "typer", "anyio", "uvloop")
_MOST_ORIGINS = 50_000

# Not empty only while some module is being imported, which spares most reads a walk up the stack.
imports_under_way: dict[str, Any] = importlib._bootstrap._module_locks  # type: ignore[attr-defined]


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
    return origins.get(id(frame.f_code)) or _describe(frame.f_code, frame.f_globals)


def module_name(namespace: dict[str, Any]) -> str:
    """A module's name; for a script, the name that it has when imported."""
    name = str(namespace.get("__name__"))
    if name != "__main__":
        return name
    if spec := namespace.get("__spec__"):
        return str(spec.name)
    return os.path.splitext(os.path.basename(namespace.get("__file__") or name))[0]


def function_name(code: CodeType) -> str:
    # Comprehensions have frames of their own before Python 3.12 only.
    return _COMPREHENSION.sub("", code.co_qualname) or "<module>"


def shape(code: CodeType) -> int:
    return zlib.crc32(code.co_code)


def _describe(code: CodeType, namespace: dict[str, Any]) -> Origin:
    module = module_name(namespace)
    role = _role(module, str(namespace.get("__file__") or code.co_filename))
    if module == "asyncio.base_events" and code.co_name == "time":
        role = Role.RELAY
    package = "" if role is Role.USER else module.partition(".")[0]
    if len(origins) > _MOST_ORIGINS:
        origins.clear()
    serves_process = role in (Role.TELEMETRY, Role.LOOKUP)
    found = origins[id(code)] = Origin(
        f"{module}:{function_name(code)}",
        shape(code),
        package,
        role,
        code,
        records_reads=role in (Role.USER, Role.LIBRARY),
        records_waits=role in (Role.USER, Role.LIBRARY, Role.RETRY),
        relays_reads=role is Role.RELAY,
        relays_starts=role in (Role.PLUMBING, Role.RELAY),
        serves_process=serves_process,
        decides_caller=role is Role.USER or serves_process or code.co_name == "<module>",
    )
    return found


def _role(module: str, path: str) -> Role:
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
    """On whose behalf `frame` runs: USER with the user's frame, TELEMETRY, LOOKUP, or else LIBRARY.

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
    return getattr(frame.f_globals.get("__spec__"), "_initializing", False) is True


def housekeeping(frame: FrameType | None) -> bool:
    """Whether `frame` belongs to a package's import, a platform look-up or a debugger."""
    return caller(frame)[0] is Role.LOOKUP


def describe(frame: FrameType | None) -> str:
    if frame is None:
        return ""
    code = frame.f_code
    return f"{code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno} in {code.co_name}"


def user_frame() -> FrameType | None:
    """The innermost frame of the user's own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and origin(frame).role is not Role.USER:
        frame = frame.f_back
    return frame


def straight_from_main() -> bool:
    """Whether a script got here by itself, with no server, worker or test runner on the stack."""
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
    """Where the user's code is now, as in "agent.py:41 in plan"."""
    return describe(user_frame())
