"""The interface for writing an instrumentor: a module with `install(module, patch)`.

Its wrappers describe each call as a `Call` and hand it to `perform`, which records or replays it:

    def install(module, patch):
        def lookup(wrapped, instance, args, kwargs):
            call = Call("dns", args[0], read_only=True)
            return perform(call, lambda: wrapped(*args, **kwargs))

        patch.wrap(module, "lookup", lookup)

A call whose result comes in parts uses `begin`, then `pull` for each part. A client that holds a
connection asks `replaying()`, so as not to open it.

If a wrapper fails while recording, the program gets what the original function gives, and the tape is
marked as not exact. Code that runs outside a wrapper, such as a proxy's methods, uses `failsafe`.

`VALUE` is the `Form` for any Python value that a tool may return, and `RAW` is the one for bytes.
"""

from otel_replay._boundary import (
    RAW,
    VALUE,
    Call,
    Form,
    OpenStep,
    Original,
    Patcher,
    aperform,
    begin,
    failsafe,
    perform,
    replaying,
    require,
)

__all__ = [
    "RAW",
    "VALUE",
    "Call",
    "Form",
    "OpenStep",
    "Original",
    "Patcher",
    "aperform",
    "begin",
    "failsafe",
    "perform",
    "replaying",
    "require",
]
