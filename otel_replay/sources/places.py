"""Which source a name stands for."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from otel_replay.sources.files import Files
from otel_replay.sources.settings import SOURCE
from otel_replay.store import Store

if TYPE_CHECKING:
    from otel_replay.sources.remote import Remote

Name = str | os.PathLike[str]
StoreName = Name | Store | None


def default_source() -> str | None:
    return os.environ.get(SOURCE) or None


def open_source(source: Name, *, named: bool = True) -> Files | Remote:
    if isinstance(source, str) and "://" in source:
        from otel_replay.sources.remote import Remote

        return Remote(source, named=named)
    return Files.at(os.fspath(source))


def open_store(store: StoreName) -> Store:
    return store if isinstance(store, Store) else Store(store)
