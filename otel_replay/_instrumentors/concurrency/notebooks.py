"""A run that one cell of a notebook opens goes on in the later cells, and the kernel stays out of it.

A context variable can't see to that: the kernel runs a cell that awaits in a copy of its context.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from types import ModuleType
from typing import Any
from weakref import WeakSet

from otel_replay._boundary import Patcher, Scope, Session, enter, leave, require
from otel_replay._boundary.callsite import origin
from otel_replay._boundary.scope import UNPLACED, block_listeners, entered

_STATEMENT = "IPython.core.interactiveshell:InteractiveShell.run_code"

_open: list[Scope] = []  # the blocks that cells have opened and not closed, outermost first
_closed: WeakSet[Session] = WeakSet()


def _note_block(scope: Scope, opens: bool) -> None:
    if opens:
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            name = origin(frame).name
            if name == _STATEMENT:
                _open.append(scope)
                _closed.discard(scope.session)
            if name in (_STATEMENT, "asyncio.events:Handle._run"):  # another task's block is its own
                break
    elif scope in _open:
        _open.remove(scope)
        _closed.add(scope.session)


async def _run_code(wrapped: Any, shell: Any, args: Any, kwargs: Any) -> Any:
    """Run one statement of a cell in the innermost open block, and give the kernel its own scope back."""
    scope = entered()
    if _open and scope is not None and not scope.root:
        scope = _open[-1]
    elif not _open and scope is not None and scope.session in _closed:
        scope = UNPLACED
    token = enter(scope)
    try:
        return await wrapped(*args, **kwargs)
    finally:
        leave(token)


def _after_this_cell(shell: Any, patch: Patcher) -> None:
    """See to the statement that is running now, which began before there was a patch."""

    def forget() -> None:
        with contextlib.suppress(ValueError):
            shell.events.unregister("post_execute", release_kernel)

    def release_kernel() -> None:
        forget()
        if entered() in _open:
            enter(UNPLACED)

    shell.events.register("post_execute", release_kernel)
    patch.on_undo(forget)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `IPython.core.interactiveshell`."""
    require(module, "InteractiveShell.run_code")
    patch.wrap(module.InteractiveShell, "run_code", _run_code)
    patch.listen(block_listeners, _note_block)
    patch.on_undo(_open.clear)
    if module.InteractiveShell.initialized():
        _after_this_cell(module.InteractiveShell.instance(), patch)
