"""What the `replay` command itself sees of the replayed processes, through the kernel's seal."""

from __future__ import annotations

import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from otel_replay._cli import verdicts
from otel_replay._cli.verdicts import Verdict
from otel_replay.errors import Refused


class Findings:
    """The side effects that Python's guard could not see, by the id of the process that had them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._refused: dict[int, str] = {}
        self._allowed: dict[int, list[str]] = {}

    def gathered(self, scratch: str, allow: Collection[str]) -> AbstractContextManager[None]:
        """Return the block in which to run the program."""
        if sys.platform != "linux":
            return nullcontext()
        from otel_replay._guard.kernel.judge import Terms
        from otel_replay._guard.kernel.supervisor import supervising

        return supervising(str(self._folder), Terms(scratch, allow, self._on_refusal, self._on_allowed))

    def amend(self, judged: dict[int, Verdict]) -> dict[int, Verdict]:
        """Return the processes' verdicts, corrected by what they may not know."""
        amended = {pid: verdict.despite(self._allowed.get(pid, [])) for pid, verdict in judged.items()}
        for pid, text in list(self._refused.items()):
            # However else the program went on to fail, the refusal is the cause.
            if pid not in judged or not judged[pid].text.startswith(text):
                amended[pid] = Verdict(text, Refused.exit_status, involved=True)
        return amended

    def _on_refusal(self, pid: int, text: str) -> None:
        earlier = verdicts.read(self._folder).get(pid)
        if earlier is None or earlier.status is None or earlier.exact:
            self._refused.setdefault(pid, text)

    def _on_allowed(self, pid: int, clause: str) -> None:
        self._allowed.setdefault(pid, []).append(clause)
