"""The frameworks' in-memory checkpointers, histories and stores: what earlier runs left there is an input."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Patcher, current, require, require_parameters, untracked
from otel_replay._instrumentors.common.seams import Overrides
from otel_replay._instrumentors.warm import parts
from otel_replay._instrumentors.warm.attributes import follow
from otel_replay._instrumentors.warm.rows import Table

_TAPED = "otel_replay"  # the type of a serialised value that came from a tape

# By module: a class, and the tables of its instances.
_HOLDERS: dict[str, tuple[str, *tuple[Table, ...]]] = {
    "langchain_core.caches": ("InMemoryCache", Table("_cache", 1)),
    "langchain_core.chat_history": ("InMemoryChatMessageHistory", Table("messages", 0)),
    "langchain_core.stores": ("InMemoryBaseStore", Table("store", 1)),
    # Each search reads every vector.
    "langchain_core.vectorstores.in_memory": ("InMemoryVectorStore", Table("store", 1, most_bytes=1 << 20)),
    "langgraph.store.memory": ("InMemoryStore", Table("_data", 2), Table("_vectors", 2, most_bytes=1 << 20)),
    "llama_index.core.storage.chat_store.simple_chat_store": ("SimpleChatStore", Table("store", 1)),
    "smolagents.memory": ("AgentMemory", Table("steps", 0)),
}


def install(_sys: ModuleType, patch: Patcher) -> None:
    """Follow each holder once the program has imported it."""
    for module, (name, *tables) in _HOLDERS.items():
        parts.later(patch, module, partial(_follow, name, tables))
    parts.later(patch, "langgraph.checkpoint.memory", _follow_checkpointer)
    parts.later(patch, "langgraph.cache.memory", _follow_node_cache)
    parts.later(patch, "agents.memory.sqlite_session", _set_up_session)
    parts.later(patch, "llama_index.core.storage.chat_store.sql", _set_up_chat_store)
    parts.later(patch, "workflows.runtime.control_loop.reduce", _continue_context)


def _follow(name: str, tables: list[Table], module: ModuleType, patch: Patcher) -> None:
    require(module, name)
    follow(patch, getattr(module, name), *tables)


class _Serialised:
    """LangGraph's serialised values, which a tape holds in the codec's form instead.

    Their own bytes would hide secrets from redaction, and can name anything to import and call. For the
    same reason a tape's value never goes through LangGraph's serialiser, which calls constructors.
    """

    def __init__(self, patch: Patcher) -> None:
        def load(wrapped: Any, _serde: Any, args: Any, kwargs: Any) -> Any:
            return codec.loads(args[0][1]) if args and args[0][0] == _TAPED else wrapped(*args, **kwargs)

        self._loaders = Overrides(patch, "loads_typed", load)

    def unpack(self, holder: Any, typed: Any) -> list[Any]:
        return [] if typed[0] == "empty" else [holder.serde.loads_typed(typed)]

    def pack(self, holder: Any, stored: list[Any]) -> tuple[str, bytes]:
        self._loaders.cover(type(holder.serde))
        return (_TAPED, codec.dumps(stored[0])) if stored else ("empty", b"")

    def table(self, attribute: str, depth: int, *places: int, in_dict: bool = False) -> Table:
        """Describe rows that are tuples with serialised values at `places`, or dicts of such tuples."""

        def convert(change: Any, holder: Any, row: Any) -> Any:
            return tuple(change(holder, part) if at in places else part for at, part in enumerate(row))

        def convert_all(change: Any, holder: Any, rows: Any) -> Any:
            return {key: convert(change, holder, row) for key, row in list(rows.items())}

        each = convert_all if in_dict else convert
        return Table(attribute, depth, partial(each, self.unpack), partial(each, self.pack))


def _follow_checkpointer(module: Any, patch: Patcher) -> None:
    require(module, "InMemorySaver.serde")
    values, saver = _Serialised(patch), module.InMemorySaver

    def name_value(holder: Any, field: str, typed: Any) -> Any:
        return {field: values.unpack(holder, typed)}  # for redaction to see both

    def drop_name(holder: Any, _field: str, stored: Any) -> Any:
        return values.pack(holder, *stored.values())

    tables = [
        values.table("storage", 3, 0, 1),
        Table("writes", 1, partial(_each_write, name_value), partial(_each_write, drop_name)),
        Table("blobs", 1, values.unpack, values.pack),
    ]
    if "get_transcript" in vars(saver):
        tables += Table("transcripts", 1), values.table("transcript_entries", 1, 1, in_dict=True)
    follow(patch, saver, *tables)


def _each_write(change: Any, holder: Any, rows: Any) -> Any:
    """Change the value of each pending write, which is a tuple of a task, a field, a value and more."""
    return {key: (*row[:2], change(holder, *row[1:3]), *row[3:]) for key, row in list(rows.items())}


def _follow_node_cache(module: Any, patch: Patcher) -> None:
    require(module, "InMemoryCache.serde")
    values = _Serialised(patch)

    def unpack(cache: Any, row: Any) -> Any:
        return values.unpack(cache, row[:2]), row[2]

    def pack(cache: Any, stored: Any) -> Any:
        return *values.pack(cache, stored[0]), stored[1]

    follow(patch, module.InMemoryCache, Table("_cache", 2, unpack, pack))


def _is_followed() -> bool:
    scope = current()
    return scope is not None and scope.session.has_inputs("conversations")


def _set_up_session(module: Any, patch: Patcher) -> None:
    """Make housekeeping of the tables of a session in memory. Its queries are steps, like any of SQLite's."""
    require_parameters(module.SQLiteSession.__init__, "session_id", "db_path")

    def create(wrapped: Any, _session: Any, args: Any, kwargs: Any) -> None:
        path = args[1] if len(args) > 1 else kwargs.get("db_path", ":memory:")
        with untracked() if str(path) == ":memory:" and _is_followed() else nullcontext():
            wrapped(*args, **kwargs)

    patch.wrap(module.SQLiteSession, "__init__", create, outside_runs=False)


def _set_up_chat_store(module: Any, patch: Patcher) -> None:
    """Do the same for the database in memory behind LlamaIndex's `Memory`, which is set up at first use."""
    require(module.SQLAlchemyChatStore, "_initialize", "_is_in_memory_uri", "_async_engine")

    async def set_up(wrapped: Any, store: Any, args: Any, kwargs: Any) -> Any:
        engine = store._async_engine
        is_in_memory = store._is_in_memory_uri(str(engine.url if engine else store.async_database_uri))
        with untracked() if is_in_memory and _is_followed() else nullcontext():
            return await wrapped(*args, **kwargs)

    patch.wrap(module.SQLAlchemyChatStore, "_initialize", set_up, outside_runs=False)


def _continue_context(module: Any, patch: Patcher) -> None:
    """Make housekeeping of the clock reads with which a workflow's context goes through its last run."""
    require(module, "rebuild_state_from_ticks")

    def rebuild(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with untracked() if _is_followed() else nullcontext():
            return original(*args, **kwargs)

    patch.intercept(module.rebuild_state_from_ticks, rebuild)
