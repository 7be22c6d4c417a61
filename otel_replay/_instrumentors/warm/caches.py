"""The program's own cached functions: a replay gets what the recording got, whichever process is warm."""

from __future__ import annotations

from functools import cached_property
from types import ModuleType

from otel_replay._boundary import Patcher, Role, Scope, Session, classify, rebinding
from otel_replay._boundary.outcomes import before_outputs
from otel_replay._boundary.scope import block_listeners
from otel_replay._boundary.session import before_first_event, failure_notes
from otel_replay._boundary.supplied import lasting
from otel_replay._instrumentors.warm import (
    django_cache,
    entries,
    libraries,
    lookups,
    lru,
    mappings,
    parts,
    properties,
)
from otel_replay._instrumentors.warm.replaying import Shadows, unseen_miss


def install(_functools: ModuleType, patch: Patcher) -> None:
    """Follow the caches of functools, cachetools, async-lru and Django."""
    patch.listen(block_listeners, _block_changed)
    patch.listen(before_first_event, lambda _scope: entries.wake())
    patch.listen(before_outputs, _run_ends)
    patch.listen(failure_notes, unseen_miss)
    patch.for_replay(lambda _helper: entries.wake())
    classify(Role.QUIET, lookups.__name__)  # a cache's own clock reads are not its caller's
    with rebinding.one_pass() as memory:
        existing = memory.holders([lru.NATIVE, cached_property])
    lru.install(patch, existing)
    properties.install(patch, existing)
    parts.later(patch, "cachetools._decorator", libraries.install_cachetools)
    parts.later(patch, "cachetools", mappings.install)
    parts.later(patch, "async_lru", libraries.install_async_lru)
    parts.later(patch, "django.core.cache.backends.locmem", django_cache.install)


def _block_changed(scope: Scope, opens: bool) -> None:
    (lookups.open_blocks.add if opens else lookups.open_blocks.discard)(scope)
    entries.wake()


def _run_ends(session: Session) -> None:
    entries.wake()
    if session.replaying and (replay := lasting(session).states.get(Shadows)):
        while replay.undo:
            replay.undo.pop()()
