"""Makes it safe for a finaliser to enter or leave a scope on Python 3.11.

There the garbage collector can run in the middle of anyone's `ContextVar.set`. If a finaliser then sets a
variable too, as it does by closing a file, the table that the first call is reading is freed, and Python
crashes. So a change that is made during a collection keeps the old table until the next change outside one.
"""

from __future__ import annotations

import gc
import sys
from contextvars import Context, copy_context

AT_RISK = sys.version_info < (3, 12)

# Its `args` are those of the collector's latest callback. That callback has to be native: in one written in
# Python, the exception of a signal that arrived during the collection would be lost.
collection = BaseException("stop")
kept: list[Context] = []


def keep_table() -> None:
    """Prepare for a change of the current context. It is needless while `kept` is empty and none collects."""
    if collection.args[0] == "start":
        kept.append(copy_context())
    else:
        kept.clear()


def watch(on: bool) -> None:
    """Start or stop following the collector."""
    gc.callbacks[:] = [each for each in gc.callbacks if getattr(each, "__self__", None) is not collection]
    if on and AT_RISK:
        gc.callbacks.append(collection.__init__)  # type: ignore[misc]
