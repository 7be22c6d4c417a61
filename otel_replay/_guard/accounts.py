"""Tells whose side effect a call is: the program's, or that of the machinery around the program."""

from __future__ import annotations

import sys
from types import FrameType

from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role
from otel_replay._data.modes import Effect

# What these do on their own account is part of running or examining the program, not of the program.
_TOOLS = (
    *("_pytest", "pytest_cov", "xdist", "execnet", "hypothesis", "coverage"),
    *("ipykernel", "IPython.core.history", "multiprocessing.resource_tracker", "uuid"),
)
# Beside the standard library, these act on their caller's account. A notebook's kernel talks through them.
_CARRIERS = ("otel_replay", "wrapt", "zmq", "jupyter_client", "tornado", "traitlets")
# The functions of tools, debuggers and monitoring agents that run the program's code or wrap its calls.
_RUNNERS = (
    *("_pytest.raises:", "_pytest.python_api:", "_pytest.recwarn:", "bdb:Bdb.run", "pdb:Pdb._run"),
    *("_pydev_bundle.pydev_monkey:", "_pydevd_bundle.pydevd_runpy:", "ddtrace.internal.wrapping"),
    *("posthog.ai.", "bugsnag.wsgi.", "bugsnag.asgi:", "rollbar.contrib."),
)
_LOGGERS = ("logging", "loguru")


def on_whose_account(effect: Effect, frame: FrameType) -> Role:
    """Return LOOKUP or TELEMETRY if the effect that `frame` wants is theirs, and another role if not."""
    role, decider = callsite.caller(frame)
    if decider is not None and role in (Role.LOOKUP, Role.TELEMETRY):
        return Role.LIBRARY if callsite.origin(decider).name.startswith(_RUNNERS) else role
    # A tool counts only if it acted itself: pytest is also at the bottom of every test's stack.
    own_account = True
    while True:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        origin = callsite.origin(frame)
        users = origin.role is Role.USER
        if users or origin.name.startswith(_RUNNERS):
            own_account = False
        if own_account and (package in _TOOLS or module in _TOOLS):
            return Role.LOOKUP
        if package in _LOGGERS and not users and effect is Effect.NETWORK:
            # A handler of the user's own may send its records too.
            emitting = frame.f_code.co_name in ("emit", "handle", "_queued_writer")
            if own_account or (emitting and frame.f_code.co_qualname != "Logger.handle"):
                return Role.TELEMETRY
        if package not in sys.stdlib_module_names and package not in _CARRIERS:
            own_account = False
        if frame.f_back is None:
            return role
        frame = frame.f_back
