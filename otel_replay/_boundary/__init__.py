"""Where the program meets the outside: what instrumentors and the engine use to reach each other.

`otel_replay.boundary` is the public part of it.
"""

from otel_replay._boundary.calls import aperform, begin, perform, tool_call
from otel_replay._boundary.callsite import Role, classify
from otel_replay._boundary.descriptions import RAW, VALUE, Call, Form
from otel_replay._boundary.faults import Original, afail_open, fail_open, failsafe, fault
from otel_replay._boundary.gaps import note_gap
from otel_replay._boundary.patching import Patcher
from otel_replay._boundary.rebinding import Replacement
from otel_replay._boundary.requirements import require, require_parameters
from otel_replay._boundary.scope import (
    current,
    enter,
    guarding,
    leave,
    process_scope,
    replaying,
    scope_in,
    set_process_scope,
    untracked,
)
from otel_replay._boundary.session import OpenStep, Scope, Session, StandIn
from otel_replay._boundary.values import read, read_whole, reader, starter
from otel_replay.errors import Abort

__all__ = [
    "RAW",
    "VALUE",
    "Abort",
    "Call",
    "Form",
    "OpenStep",
    "Original",
    "Patcher",
    "Replacement",
    "Role",
    "Scope",
    "Session",
    "StandIn",
    "afail_open",
    "aperform",
    "begin",
    "classify",
    "current",
    "enter",
    "fail_open",
    "failsafe",
    "fault",
    "guarding",
    "leave",
    "note_gap",
    "perform",
    "process_scope",
    "read",
    "read_whole",
    "reader",
    "replaying",
    "require",
    "require_parameters",
    "scope_in",
    "set_process_scope",
    "starter",
    "tool_call",
    "untracked",
]
