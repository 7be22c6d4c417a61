"""What code that is in no run is busy with, going by its stack: the program's work, or somebody else's."""

from __future__ import annotations

from collections.abc import Container
from enum import Enum, auto
from types import FrameType

from otel_replay._boundary.callsite import Origin, Role, origin

# Under these, even the user's code answers a connection, sends on a log record, or is in a step already.
_SERVING = (
    *("socketserver:", "wsgiref.", "waitress.", "cheroot.", "gunicorn.workers.", "gevent.baseserver:"),
    *("uvicorn.protocols.", "hypercorn.", "starlette.", "aiohttp.web_protocol:", "tornado.web:"),
    *("eventlet.wsgi:", "grpc._server:", "websockets.asyncio.server:", "websockets.sync.server:"),
    *("logging:Handler.handle", "logging.handlers:", "loguru._handler:"),
    *("otel_replay._record.steps:", "otel_replay._web.", "otel_replay._deliver."),
)
# These run or examine the program. The user's code that they call is the program again.
_TOOLS = frozenset(
    {"_pytest", "pytest_cov", "pytest_timeout", "xdist", "execnet", "coverage"}
    | {"IPython", "ipykernel", "jupyter_client", "jedi"}
)
_CALLBACK = "asyncio.events:Handle._run"


class Errand(Enum):
    """Whose work a stack does."""

    PROGRAM = auto()  # the user's code is on it
    LIBRARY = auto()  # a library works alone, for the program or for itself
    OTHER = auto()  # a server's request, telemetry, a log handler, a test runner, a kernel or a debugger


def errand(frame: FrameType | None, last: Container[FrameType] = ()) -> Errand:
    """Tell whose work `frame` does, looking no further up its stack than the first frame in `last`."""
    found = Errand.LIBRARY
    while frame is not None:
        function = origin(frame)
        if function.role is Role.USER:
            found = Errand.PROGRAM
        elif function.name == _CALLBACK:  # above it is whoever runs the loop, who has no part in it
            break
        elif _is_anothers(function) or (found is Errand.LIBRARY and _is_a_tool(function)):
            return Errand.OTHER
        if frame in last:
            break
        frame = frame.f_back
    return found


def _is_anothers(function: Origin) -> bool:
    is_telemetry = function.role is Role.TELEMETRY and not function.name.startswith("otel_replay.")
    return is_telemetry or function.name.startswith(_SERVING)


def _is_a_tool(function: Origin) -> bool:
    return function.package in _TOOLS or function.role is Role.LOOKUP
