"""The last moments of a process, when finalisers still use files but Python has emptied our modules."""

from __future__ import annotations

import sys

from otel_replay._boundary import Patcher


class Lasting:
    """A base for what the program may call at any time. It uses no global name, since those go first."""

    __slots__ = ()

    is_finalizing = staticmethod(sys.is_finalizing)
    _patcher = Patcher

    def stands_aside(self) -> bool:
        """Tell whether our code must not run any more. A replayed process needs it for as long as it can."""
        first_to_go = self._patcher.lasts_as_long_as
        return self.is_finalizing() and (first_to_go is None or first_to_go.__name__ is None)

    def was_replayed(self) -> bool:
        """Tell whether the process that is ending was replayed as a whole, and so must change no file."""
        return self._patcher.lasts_as_long_as is not None
