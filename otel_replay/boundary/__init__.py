"""Where the program meets the outside: all that an instrumentor needs, and all that it imports.

An instrumentor is a module with `install(module, patch)`. Its wrappers describe each call as a
`Call` and hand it over, never knowing whether it is recorded or replayed:

    def install(module, patch):
        def lookup(wrapped, instance, args, kwargs):
            call = Call("dns", args[0], read_only=True)
            return perform(call, lambda: wrapped(*args, **kwargs))

        patch.wrap(module, "lookup", lookup)

A call whose result comes in parts uses `begin`, then `pull` for each part. A clock, an id or a
random draw is a value: see `read` and `read_whole`.
"""

from otel_replay.boundary.calls import (
    RAW,
    VALUE,
    Call,
    Form,
    OpenStep,
    aperform,
    begin,
    perform,
    tool_call,
)
from otel_replay.boundary.patching import Patcher, Replacement
from otel_replay.boundary.scope import (
    Scope,
    Session,
    current,
    enter,
    guarding,
    leave,
    outside,
    process_scope,
    replaying,
    scope_in,
    set_process_scope,
)
from otel_replay.boundary.values import StandIn, read, read_whole, reader, starter
from otel_replay.callsite import LIBRARY, LOOKUP, PLUMBING, QUIET, RELAY, RETRY, TELEMETRY, USER, classify
from otel_replay.errors import Abort

__all__ = [
    "LIBRARY",
    "LOOKUP",
    "PLUMBING",
    "QUIET",
    "RAW",
    "RELAY",
    "RETRY",
    "TELEMETRY",
    "USER",
    "VALUE",
    "Abort",
    "Call",
    "Form",
    "OpenStep",
    "Patcher",
    "Replacement",
    "Scope",
    "Session",
    "StandIn",
    "aperform",
    "begin",
    "classify",
    "current",
    "enter",
    "guarding",
    "leave",
    "outside",
    "perform",
    "process_scope",
    "read",
    "read_whole",
    "reader",
    "replaying",
    "scope_in",
    "set_process_scope",
    "starter",
    "tool_call",
]
