"""The start-up as one run carries it: as it stood when the run opened, and what was refreshed since."""

from __future__ import annotations

import threading

from otel_replay._data.tasks import refresh_job
from otel_replay._record.startup.log import StartupLog
from otel_replay._record.startup.stretch import Stretch
from otel_replay._redaction import Redactor, Rules

_MOST_REFRESHES = 50  # while one run lasts
_MOST_BYTES = 768 << 10  # of all that one run carries, compressed

_NOT_ALL = Stretch()
_NOT_ALL.add("background tasks refreshed more than one run can carry, and the rest is not replayed")


class Carried:
    """What one run has seen of `log`. Making one takes next to no time, and neither does an idle log."""

    __slots__ = ("_first", "_lock", "_refreshes", "_room", "_seen", "_waiting", "log", "version")

    def __init__(self, log: StartupLog) -> None:
        self.log = log
        self.version, self._seen = log.view()
        self._waiting = [("", stretch, 0, count) for stretch, count in self._seen.items()]
        self._first: Redactor | None = None  # that of the first part
        self._refreshes = 0
        self._room = _MOST_BYTES
        self._lock = threading.RLock()

    def refresh(self) -> str:
        """Take on what the log has gained. Return the job that is to repeat that on replay, or ""."""
        with self._lock:
            before, (self.version, self._seen) = self._seen, self.log.view()
            gained = [(each, before.get(each, 0), count) for each, count in self._seen.items()]
            gained = [each for each in gained if each[1] < each[2] and each[0] is not self.log.first]
            if not gained or self._refreshes > _MOST_REFRESHES:
                return ""
            self._refreshes += 1
            if self._refreshes > _MOST_REFRESHES:
                self._waiting.append(("", _NOT_ALL, 0, 1))
                return ""
            job = refresh_job(self._refreshes)
            self._waiting += [(job, *each) for each in gained]
            return job

    def take(self, rules: Rules, redactor: Redactor) -> list[tuple[str, bytes]]:
        """Return the parts that the run's tape lacks, each with its job. `redactor` learns their secrets."""
        if not self._waiting:
            return []
        with self._lock:
            waiting, self._waiting = self._waiting, []
        parts = []
        for job, stretch, start, stop in waiting:
            if self._room >= 0:
                stored, taught = stretch.packed(start, stop, rules, self._first)
                self._first = self._first or taught
                redactor.inherit(taught)
                self._room -= len(stored)
                parts.append((job, stored) if self._room >= 0 else ("", _NOT_ALL.packed(0, 1, rules).stored))
        return parts
