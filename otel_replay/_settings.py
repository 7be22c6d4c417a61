"""What `instrument()` and the environment say about recording, checked once."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any, Literal

from otel_replay._redaction import Rules
from otel_replay._storage.store import Store
from otel_replay.errors import UsageError

Keep = Literal["all", "failures"]

_UNITS = {"": 1, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}


@dataclass(slots=True)
class Settings:
    """How runs are recorded and where they go. Open runs share the process's one object."""

    tracer_provider: Any  # None for the global one, whenever that is set
    store: Store
    keep: Keep
    rules: Rules
    store_cap: int = 10**9  # bytes
    under_command: bool = (
        False  # `otel-replay run` records this process, so the store keeps exported runs too
    )


_current: Settings | None = None


def configure(
    tracer_provider: Any = None,
    store: str | os.PathLike[str] | Store | None = None,
    keep: str | None = None,
    redact: object = None,
) -> Settings:
    """Check the settings and make them the process's. An argument wins over its variable."""
    global _current
    if tracer_provider is not None and not callable(getattr(tracer_provider, "get_tracer", None)):
        raise UsageError(
            f"tracer_provider must be an OpenTelemetry TracerProvider, not {type(tracer_provider).__name__}."
        )
    chosen = Settings(tracer_provider, _store(store), _keep(keep), Rules(redact), _store_cap())
    if _current is None:
        _current = chosen
    else:  # in place, for the process's run, which is already open
        _current.tracer_provider, _current.keep = chosen.tracer_provider, chosen.keep
        _current.store, _current.store_cap = chosen.store, chosen.store_cap
        _current.rules.scrubbers = chosen.rules.scrubbers
    return _current


def settings() -> Settings:
    """Return the process's settings, which come from the environment until `configure` is called."""
    return _current or configure()


def _store(store: object) -> Store:
    if isinstance(store, Store):
        return store
    if store is not None and not isinstance(store, str | os.PathLike):
        raise UsageError(f"store must be the path of a folder, not {type(store).__name__}.")
    opened = Store(store)
    if os.path.isfile(opened.folder):
        raise UsageError(f"The store must be a folder, but {str(opened.folder)!r} is a file.")
    return opened


def _keep(keep: object) -> Keep:
    name = "keep"
    if keep is None:
        name = "OTEL_REPLAY_KEEP"
        keep = os.environ.get(name, "").strip().lower() or "all"
    if keep not in ("all", "failures"):
        raise UsageError(f'{name} must be "all" or "failures", not {keep!r}.')
    return "all" if keep == "all" else "failures"


def _store_cap() -> int:
    text = os.environ.get("OTEL_REPLAY_STORE_SIZE", "").strip() or "1GB"
    size = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([KMGT]?B|)", text.upper())
    if not size or not float(size[1]):
        raise UsageError(f"OTEL_REPLAY_STORE_SIZE must be a size such as 500MB or 2GB, not {text!r}.")
    return int(float(size[1]) * _UNITS[size[2]])
