"""The seams of known libraries whose native code opens files and sockets where Python can't see it.

What stays in memory is harmless, and so is reading a local file.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from otel_replay._data.modes import Effect
from otel_replay._guard.attempts import Attempt, Seam, Table, always, argument, native_write


def _writes(library: str, position: int, *names: str) -> Seam:
    """Return the seam of a call that writes to the path or URL in one of its arguments."""
    return lambda *args, **kwargs: native_write(
        f"write with {library} to", argument(args, kwargs, position, *names)
    )


def _arrow_map(path: Any = None, mode: Any = "r", *_: Any, **__: Any) -> Attempt | None:
    return None if mode in ("r", "rb") else native_write("write with pyarrow to", path)


def _grpc(call: Any, /, *_: Any, **__: Any) -> Attempt:
    return Attempt(Effect.NETWORK, f"make the gRPC call {os.fsdecode(getattr(call, '_method', ''))!r}")


def _zmq_connect(*args: Any, **kwargs: Any) -> Attempt | None:
    return _zmq("connect to", str(argument(args, kwargs, 1, "addr")))


def _zmq_send(sock: Any, /, *_: Any, **__: Any) -> Attempt | None:
    return None if sock.closed else _zmq("send to", os.fsdecode(sock.get(sys.modules["zmq"].LAST_ENDPOINT)))


def _zmq(verb: str, address: str) -> Attempt | None:
    return (
        None if address.startswith("inproc:") else Attempt(Effect.NETWORK, f"{verb} {address!r} with ZeroMQ")
    )


def _chroma(api: Any, /, *_: Any, **__: Any) -> Attempt | None:
    """Describe a change to an embedded Chroma. Opening one counts, since it has no way to only read."""
    settings = api._system.settings
    return (
        native_write("write with Chroma to", settings.persist_directory) if settings.is_persistent else None
    )


def _lance_database(database: Any, /, *_: Any, **__: Any) -> Attempt | None:
    return None if _lance_relays() else native_write("write with LanceDB to", database.uri)


def _lance_async_table(table: Any, /, *_: Any, **__: Any) -> Attempt | None:
    """Describe a change to a table that tells its place only when awaited."""
    return None if _lance_relays() else Attempt(Effect.FILES, f"change the LanceDB table {table.name!r}")


def _lance_relays() -> bool:
    """Tell whether this is the loop to which LanceDB hands a blocking call, which has been judged."""
    return threading.current_thread().name == "LanceDBBackgroundEventLoop"


def _h5py_open(name: Any, mode: Any, _userblock: Any, access: Any, /, *_: Any, **__: Any) -> Attempt | None:
    return _h5py(name, access) if mode != "r" else None


def _h5py_change(node: Any, /, *_: Any, **__: Any) -> Attempt | None:
    """Describe a change to a group, a data set or attributes, whose file may be older than the run."""
    if not node._id.valid:
        return None
    h5py = sys.modules["h5py"]
    file = h5py.h5i.get_file_id(node._id)
    is_writable = file.get_intent() & (h5py.h5f.ACC_RDWR | h5py.h5f.ACC_SWMR_WRITE)
    return _h5py(file.name, file.get_access_plist()) if is_writable else None


def _h5py(name: Any, access: Any) -> Attempt | None:
    drivers, driver = sys.modules["h5py"].h5fd, access.get_driver()
    in_memory = driver == drivers.CORE and not access.get_fapl_core()[1]  # it has no backing store
    return None if in_memory or driver == drivers.fileobj_driver else native_write("write with h5py to", name)


_POSTGRES = always(Effect.NETWORK, "talk to PostgreSQL")
_MYSQL = always(Effect.NETWORK, "talk to MySQL")
_KAFKA = always(Effect.NETWORK, "talk to Kafka")
_CURL = always(Effect.NETWORK, "make a request with libcurl")
_SHAPES = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
_CHROMA_CHANGES = "create_* delete_* _add _update _upsert _delete _modify reset"
_LANCE_CHANGES = (
    "add add_columns alter_columns cleanup_* compact_* create_*index* delete drop_* merge _do_merge "
    "optimize replace_* restore update update_*"
)
_LANCE_DATABASE_CHANGES = "create_* drop_* rename_* clone_*"

NETWORK: Table = {
    "grpc._channel": {
        f"_{shape}MultiCallable: __call__ with_call future": _grpc
        for shape in (*_SHAPES, "SingleThreadedUnaryStream")
    },
    "grpc.aio._channel": {f"{shape}MultiCallable: __call__": _grpc for shape in _SHAPES},
    "curl_cffi.curl": {"Curl: perform ws_send": _CURL},
    "curl_cffi.aio": {"AsyncCurl: add_handle": _CURL},
    "pycurl": {"Curl: perform perform_r? send ws_send": _CURL, "CurlMulti: add_handle": _CURL},
    "zmq.sugar.socket": {"Socket: connect": _zmq_connect, "Socket: send": _zmq_send},
    "confluent_kafka.cimpl": {
        "Producer: produce produce_batch *_transaction": _KAFKA,
        "Consumer: subscribe assign poll consume commit": _KAFKA,
        "_AdminClientImpl: alter_* create_* delete_* incremental_*": _KAFKA,
    },
    "psycopg.waiting": {"wait wait_conn wait_async wait_conn_async": _POSTGRES},
    "psycopg.generators": {"connect connect_start": _POSTGRES},
    "psycopg2": {"_connect": _POSTGRES},
    "psycopg2.extensions": {
        "cursor: execute executemany callproc copy_*": _POSTGRES,
        "connection: commit": _POSTGRES,
    },
    "asyncpg.connection": {"Connection: execute executemany fetch* prepare copy_*": _POSTGRES},
    "asyncpg.prepared_stmt": {"PreparedStatement: executemany fetch*": _POSTGRES},
    "MySQLdb.connections": {"Connection: __init__ query": _MYSQL},
}

STORAGE: Table = {
    "chromadb.api.rust": {f"RustBindingsAPI: start {_CHROMA_CHANGES}": _chroma},
    "chromadb.api.segment": {f"SegmentAPI: {_CHROMA_CHANGES}": _chroma},
    "lancedb.db": {
        f"{owner}: {_LANCE_DATABASE_CHANGES}": _lance_database
        for owner in ("LanceDBConnection", "AsyncConnection")
    },
    "lancedb.table": {
        f"LanceTable: {_LANCE_CHANGES}": lambda table, /, *_, **__: _lance_database(table._conn),
        f"AsyncTable: {_LANCE_CHANGES}": _lance_async_table,
    },
    "h5py._hl.files": {"make_fid": _h5py_open},
    "h5py._hl.group": {"Group: __setitem__ __delitem__ create_* move copy": _h5py_change},
    "h5py._hl.dataset": {"Dataset: __setitem__ resize write_direct": _h5py_change},
    "h5py._hl.attrs": {"AttributeManager: __delitem__ create modify": _h5py_change},
    "pyarrow": {
        "output_stream create_memory_map": _writes("pyarrow", 0, "source", "path"),
        "memory_map": _arrow_map,
    },
    "pyarrow.csv": {"write_csv": _writes("pyarrow", 1, "output_file")},
    "pyarrow.dataset": {"write_dataset": _writes("pyarrow", 1, "base_dir")},
    "pyarrow.feather": {"write_feather": _writes("pyarrow", 1, "dest")},
    "pyarrow.ipc": {
        f"RecordBatch{kind}Writer: __init__": _writes("pyarrow", 1, "sink") for kind in ("File", "Stream")
    },
    "pyarrow.orc": {"ORCWriter: __init__": _writes("pyarrow", 1, "where")},
    "pyarrow.parquet": {"ParquetWriter: __init__": _writes("pyarrow", 1, "where")},
    "polars": {
        "DataFrame: write_avro write_csv write_delta write_ipc* write_*json write_parquet": _writes(
            "polars", 1, "file", "target"
        ),
        "LazyFrame: sink_csv sink_delta sink_ipc sink_ndjson sink_parquet": _writes(
            "polars", 1, "path", "target"
        ),
    },
}
