"""Breaks each function on the recording path in turn, to show that the program sees nothing of it.

It runs inside the program's own process, and imports nothing that a test environment may lack:

    from support.injection import check

    check(scenario, only="otel_replay._instrumentors.sql")

Two sorts of function are left whole. One that the program or a library calls directly has no frame
of ours above it to catch a fault at its very first instruction: all that it calls is broken instead.
And the fail-open mechanism itself, with the context variable that it stands on.
"""

import json
import logging
import os
import sys
import threading

_MECHANISM = (
    "otel_replay._boundary.faults:",
    *(f"otel_replay._boundary.scope:{name}" for name in ("current", "scope_in", "leave", "untracked.")),
    "otel_replay._boundary.scope:_enter_safely",
    "otel_replay._boundary.finalisers:keep_table",
    "otel_replay._boundary.patching:Patcher._patched.",
    "otel_replay._boundary.patching:Patcher.intercept.",
)


class Injected(Exception):
    """No code catches this by name."""


def _name(frame):
    return f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}"


def _is_ours(frame):
    return frame is not None and f"{os.sep}otel_replay{os.sep}" in frame.f_code.co_filename


def _is_starting(frame):
    """False when a generator or coroutine is resumed, which Python also reports as a call."""
    return frame.f_lineno == frame.f_code.co_firstlineno


def _traced(trace, scenario):
    threading.settrace(trace)
    sys.settrace(trace)
    try:
        return repr(scenario())
    except Exception as error:
        return f"raised {error!r} from {error.__context__!r}"
    finally:
        sys.settrace(None)
        threading.settrace(None)


def _calls(scenario, only):
    """Each of our functions that the scenario reaches, once for each of our functions that calls it."""
    found = {}

    def note(frame, event, _):
        if _is_ours(frame) and _is_ours(frame.f_back) and _is_starting(frame):
            name, caller = _name(frame), _name(frame.f_back)
            inline = frame.f_code.co_name.startswith("<")  # a lambda or comprehension is part of its function
            if (
                not inline
                and not name.startswith(_MECHANISM)
                and any(n.startswith(only) for n in (name, caller))
            ):
                found[frame.f_code, frame.f_back.f_code] = name, caller

    _traced(note, scenario)
    return found


def _breaking(code, caller, hits):
    def trace(frame, event, _):
        if frame.f_code is code and not hits and frame.f_back.f_code is caller and _is_starting(frame):
            hits.append(code)
            raise Injected

    return trace


def check(scenario, only="otel_replay", carriers=()):
    """Print, as JSON, which faults changed what `scenario()` returns or raises.

    `scenario` opens its own run, and gives the same result each time. `only` is a module prefix, or a
    tuple of them: those functions are broken, and all that they call directly. `carriers` are the
    qualified names of functions that do the program's own work, such as reading its socket, and so have
    nothing to fall back on.
    """
    os.environ.pop("OTEL_REPLAY_FAULTS", None)
    logging.getLogger("otel_replay").disabled = True
    _traced(None, scenario)  # imports and caches
    expected = _traced(None, scenario)
    broken, changed, carried = [], {}, set()
    for (code, calling), (name, caller) in _calls(scenario, only).items():
        if code.co_qualname in carriers:
            carried.add(code.co_qualname)
            continue
        hits = []
        actual = _traced(_breaking(code, calling, hits), scenario)
        broken += [name] * len(hits)
        if actual != expected:
            changed[f"{name} called by {caller}"] = actual[:300]
    unused = sorted(set(carriers) - carried)
    print(json.dumps({"expected": expected, "broken": broken, "changed": changed, "unused": unused}))


def assert_unchanged(done):
    """For the test: check the finished process that called `check`, and return what it found."""
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert not found["changed"], json.dumps(found["changed"], indent=1)
    assert not found["unused"], "these carriers are not on the path"
    assert found["broken"]
    return found
