"""pdb, ipdb and pydevd (VS Code, PyCharm): what is typed at a breakpoint is neither taped nor guarded."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, untracked
from otel_replay._data.modes import Effect
from otel_replay._guard.kernel.notices import lifted

# Where each waits for commands, or evaluates a breakpoint's condition or a log point.
_SEAMS = {
    "bdb": ["effective"],
    "pdb": ["Pdb.interaction"],
    "ipdb.__main__": ["_init_pdb"],  # it starts IPython, which makes a profile and opens its history
    "pydevd": [
        "PyDB.do_wait_suspend",
        "PyDB.handle_breakpoint_condition",
        "PyDB.handle_breakpoint_expression",
    ],
    "_pydevd_bundle.pydevd_vars": ["evaluate_expression"],
}


def install(module: Any, patch: Patcher) -> None:
    """Leave the run wherever this debugger runs what its user has typed."""
    if module.__name__ == "pdb":
        patch.later("ipdb.__main__", install)
    for seam in _SEAMS[module.__name__]:
        owner, _, name = seam.rpartition(".")
        if hasattr(getattr(module, owner, module), name):  # each IDE has its own fork of pydevd
            patch.wrap(module, seam, _untracked)


def _untracked(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    with untracked(), lifted(*Effect):
        return wrapped(*args, **kwargs)
