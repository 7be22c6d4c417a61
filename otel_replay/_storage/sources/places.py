"""Which source a name stands for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from otel_replay._storage.sources.files import Files
from otel_replay._storage.sources.settings import SOURCE
from otel_replay._storage.store import Store
from otel_replay.errors import SourceError

if TYPE_CHECKING:
    from otel_replay._storage.sources.remote import Remote

Name = str | os.PathLike[str]
StoreName = Name | Store | None


def default_source() -> str | None:
    return os.environ.get(SOURCE) or None


def open_source(source: Name, *, named: bool = True) -> Files | Remote:
    if isinstance(source, str) and "://" in source:
        from otel_replay._storage.sources.remote import Remote

        return Remote(source, named=named)
    return Files.at(os.fspath(source))


@contextmanager
def opened_store(store: StoreName) -> Iterator[Store]:
    store = store if isinstance(store, Store) else Store(store)
    try:
        yield store
    except OSError as error:
        raise SourceError(f"Cannot read the local store, {store.folder}: {error.strerror}.") from None
