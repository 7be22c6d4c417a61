"""Records and replays uses of native clients, and prints what came of each.

`record` saves each run's trace, and `replay` replays them all in a process of its own, in which the
clients are opened before the block. All that they act on is in the working folder, or a port on loopback.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import chromadb
import confluent_kafka
import curl_cffi
import duckdb
import h5py
import lancedb
import pandas
import polars
import psycopg2
import pyarrow
import pyarrow.csv
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet
import pycurl

import otel_replay

PORT = int(os.environ["PORT"])
URL = f"http://127.0.0.1:{PORT}/refund"
ROWS = [{"a": 1}]
table, frame = pyarrow.Table.from_pylist(ROWS), polars.DataFrame(ROWS)

shop = duckdb.connect("data/shop.duckdb")
shop.execute("create table if not exists t (a int)")
documents = chromadb.PersistentClient("data/chroma").get_or_create_collection("documents")
documents.get(), documents.count()  # its first read rewrites the files of its index
lance = lancedb.connect("data/lance")
vectors = lance.create_table("vectors", ROWS, exist_ok=True)
arrays = h5py.File("data/open.h5", "a")
counts = arrays.require_dataset("counts", (1,), int)
if sys.argv[1] == "record":
    documents.add(ids=list("abc"), embeddings=[[1.0], [2.0], [3.0]])
    duckdb.connect("data/read.duckdb").execute("create table t as select 7 a").close()
    h5py.File("data/read.h5", "w").close()


def with_pycurl():
    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, URL)
    curl.setopt(pycurl.WRITEFUNCTION, len)
    curl.perform()


def with_psycopg2():
    with contextlib.suppress(psycopg2.OperationalError), socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        psycopg2.connect(host="127.0.0.1", port=refusing.getsockname()[1])


async def with_async_lance():
    await (await (await lancedb.connect_async("data/lance")).open_table("vectors")).add(ROWS)


def duckdb_in_memory():
    orders = pandas.DataFrame(ROWS)  # noqa: F841 - DuckDB finds it among its caller's variables
    memory = duckdb.connect()
    memory.execute("create table t as select * from orders; attach ':memory:' as other -- copy t to 'x'")
    memory.sql("select * from orders").insert_into("t")
    return memory.execute("select count(*) from t").fetchall(), duckdb.sql("select a from orders").fetchall()


def chroma_in_memory():
    collection = chromadb.EphemeralClient().get_or_create_collection("notes")
    collection.upsert(ids=["a"], embeddings=[[1.0]])
    return collection.count()


def in_a_temporary_folder():
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.parquet.write_table(table, f"{folder}/t.parquet")
        return polars.read_parquet(f"{folder}/t.parquet").rows()


def h5py_in_memory():
    with h5py.File("nowhere", "w", driver="core", backing_store=False) as file, h5py.File("data/read.h5"):
        file["a"] = 1


EFFECTS = {
    "DuckDB, opened": lambda: duckdb.connect("data/new.duckdb").execute("create or replace table t (a int)"),
    "DuckDB, insert": lambda: shop.execute("insert into t values (?)", [1]),
    "DuckDB, cursor": lambda: shop.cursor().executemany("insert into t values (?)", [[1]]),
    "DuckDB, relation": lambda: shop.sql("select 1").insert_into("t"),
    "DuckDB, append": lambda: shop.append("t", pandas.DataFrame(ROWS)),
    "DuckDB, copy": lambda: duckdb.sql("copy (select 1) to 'data/copy.csv' (header)"),
    "DuckDB, attach": lambda: duckdb.connect().execute("attach database 'data/attached.duckdb'"),
    "DuckDB, export": lambda: duckdb.sql("select 1").to_parquet("data/duck.parquet"),
    "Chroma, opened": lambda: chromadb.PersistentClient("data/other"),
    "Chroma, delete": lambda: documents.delete(ids=documents.get(limit=1)["ids"]),
    "LanceDB, add": lambda: vectors.add(ROWS),
    "LanceDB, merge": lambda: vectors.merge_insert("a").when_not_matched_insert_all().execute([{"a": 2}]),
    "LanceDB, create": lambda: lance.create_table("more", ROWS, mode="overwrite"),
    "LanceDB, async": lambda: asyncio.run(with_async_lance()),
    "pyarrow, parquet": lambda: pyarrow.parquet.write_table(table, "data/t.parquet"),
    "pyarrow, csv": lambda: pyarrow.csv.write_csv(table, "data/t.csv"),
    "pyarrow, feather": lambda: pyarrow.feather.write_feather(table, Path("data/t.feather")),
    "pyarrow, data set": lambda: pyarrow.dataset.write_dataset(table, "data/set", format="csv"),
    "polars": lambda: frame.write_parquet("data/polars.parquet"),
    "polars, lazy": lambda: frame.lazy().sink_csv(path="data/polars.csv"),
    "h5py, opened": lambda: h5py.File("data/new.h5", "w").close(),
    "h5py, changed": lambda: counts.__setitem__(0, counts[0] + 1),
    "h5py, attribute": lambda: arrays.attrs.update(seen=1),
    "curl_cffi": lambda: curl_cffi.get(URL),
    "pycurl": with_pycurl,
    "psycopg2": with_psycopg2,
    "Kafka": lambda: confluent_kafka.Producer({"log_level": 0}).produce("refunds", b"30"),
}
HARMLESS = {
    "DuckDB in memory": duckdb_in_memory,
    "DuckDB, read only": lambda: duckdb.connect("data/read.duckdb", read_only=True).sql("from t").fetchall(),
    "DuckDB, a query": lambda: shop.execute("select 'insert'").fetchall(),
    "Chroma in memory": chroma_in_memory,
    "Chroma, a query": documents.count,
    "LanceDB in memory": lambda: lancedb.connect("memory://").create_table("t", ROWS).add(ROWS) and None,
    "LanceDB, a query": lambda: lance.open_table("vectors").count_rows(),
    "pandas, through open()": lambda: pandas.DataFrame(ROWS).to_parquet("data/pandas.parquet"),
    "polars to a string": frame.write_csv,
    "a temporary folder": in_a_temporary_folder,
    "h5py in memory": h5py_in_memory,
}


def record(action):
    with otel_replay.record() as run:
        result = action()
    return {"trace": run.trace_id, "gaps": otel_replay.load(run.trace_id).gaps, "result": repr(result)}


def replay(action, trace):
    try:
        with otel_replay.replay(trace) as player:
            result = action()
    except otel_replay.ReplayError as error:
        return str(error)
    return repr(result) if player.report.exact else str(player.report)


def state():
    arrays.flush()
    return {str(path): path.read_bytes() for path in Path("data").rglob("*") if path.is_file()}


if sys.argv[1] == "record":
    print(json.dumps({name: record(action) for name, action in (EFFECTS | HARMLESS).items()}))
else:
    recorded, before = json.load(sys.stdin), state()
    endings = [
        {name: replay(action, recorded[name]["trace"]) for name, action in each.items()}
        for each in (EFFECTS, HARMLESS)
    ]
    changed = sorted({name for name, _ in before.items() ^ state().items()})
    otel_replay.uninstrument()
    print(json.dumps([*endings, changed, type(pycurl.Curl.perform).__name__]))
