"""A fault anywhere in the recording of a statement changes no result, and no write is repeated or lost."""

from support.injection import assert_unchanged
from support.programs import Program

SQLITE = """
import asyncio, contextlib, sqlite3
import aiosqlite
import sqlalchemy as sa
import otel_replay
from support.injection import check

class Mine(sqlite3.Cursor):
    pass

def rows(asked, *numbers):
    row = {}
    for row["a"] in numbers:
        asked.append(1 / row["a"])
        yield row

def attempt(seen, action, *args):
    try:
        seen.append(action(*args))
    except (sqlite3.Error, ZeroDivisionError) as error:
        seen.append(error)

def plain():
    seen, add = [], "INSERT INTO t VALUES (:a)"
    attempt(seen, sqlite3.connect, "/no/such/folder/db")
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.create_function("noted", 1, lambda a: seen.append(a) or 1 / (a - 7))
        db.executescript("CREATE TABLE t (a CHECK (a < 100))")
        with db:
            db.executemany(add, rows(seen, *range(1, 9)))
            db.cursor(Mine).executemany(add, [{"a": 9}])
        attempt(seen, db.executemany, add, rows(seen, 10, 0))
        attempt(seen, db.executemany, add, rows(seen, 11, 100, 12))
        attempt(seen, db.execute, add, {"a": 100})
        seen.append(db.in_transaction)
        db.commit()
        db.execute(add, {"a": 13})
        db.rollback()
        cursor = db.cursor().execute("SELECT a, a FROM t")
        seen += [[cursor.fetchone() for _ in range(4)], cursor.fetchmany(2), cursor.fetchall()]
        seen += [list(db.execute("SELECT a FROM t")), db.execute("SELECT 1").close()]
        attempt(seen, list, db.execute("SELECT noted(a) FROM t"))
        attempt(seen, db.execute("SELECT noted(a) FROM t").fetchall)
        db.row_factory = lambda _, row: row[0]
        return seen, db.execute("SELECT a FROM t").fetchall(), len(db.serialize())

def alchemy():
    engine = sa.create_engine("sqlite://", pool_pre_ping=True)
    with engine.begin() as db:
        db.exec_driver_sql("CREATE TABLE t AS SELECT 1")
    with engine.connect() as db:
        found = db.exec_driver_sql("SELECT * FROM t").all()
    engine.dispose()
    return found

async def awaited():
    async with aiosqlite.connect(":memory:") as db:
        return await db.execute_fetchall("SELECT 1")

def scenario():
    with otel_replay.record():
        return plain(), alchemy(), asyncio.run(awaited())

# The last is Connection.__init__, which the driver itself calls.
carriers = ["Cursor.__next__", "LazyParameters.passing", "_method.<locals>.method"]
check(scenario, "otel_replay._instrumentors.sql", carriers=carriers)
"""


def test_no_fault_reaches_a_program_that_uses_sqlite(tmp_path):
    found = assert_unchanged(Program(tmp_path, SQLITE).python("agent.py"))
    assert "[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]" in found["expected"]
