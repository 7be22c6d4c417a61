"""sqlite3, aiosqlite, and SQLAlchemy on both."""

import asyncio
import functools
import sqlite3
import time
import warnings
from sqlite3 import connect

import aiosqlite
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import otel_replay

KEPT = {}

# Most cases drop their connection without closing it, as many programs do.
warnings.filterwarnings("ignore", "unclosed database", ResourceWarning)


@functools.cache
def engine():
    made = sa.create_engine("sqlite:///shop.db", pool_pre_ping=True)
    sa.event.listen(made, "connect", lambda connection, _: connection.execute("PRAGMA foreign_keys = ON"))
    return made


def warm_up():
    with engine().begin() as db:
        db.exec_driver_sql("CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT UNIQUE, password TEXT)")
        db.exec_driver_sql("INSERT INTO users (name, password) VALUES ('ann', 'tulip-meadow')")


def case_reads_and_writes():
    db = connect("shop.db")
    with db:
        added = db.execute("INSERT INTO users (name, password) VALUES (?, ?)", ("bo", "walnut-harbour"))
        many = db.executemany("INSERT INTO users (name) VALUES (?)", ((f"u{n}",) for n in range(50)))
        pending = db.in_transaction
    rows = db.execute("SELECT id, name, 1.5, x'ff', id FROM users")
    seen = [
        rows.description,
        rows.fetchone(),
        rows.fetchmany(3),
        next(rows),
        rows.fetchall(),
        rows.fetchone(),
    ]
    return added.lastrowid, many.rowcount, pending, db.in_transaction, seen, db.close()


def case_row_factories_and_subclasses():
    class Counting(sqlite3.Connection):
        count = 0

        def execute(self, *args):
            self.count += 1
            return super().execute(*args)

    db = sqlite3.connect("shop.db", factory=Counting)
    db.row_factory = sqlite3.Row
    db.create_function("twice", 1, lambda n: 2 * n)
    row = db.execute("SELECT name, twice(id) AS n, password FROM users").fetchone()
    return type(row), row["name"], row.keys(), row["n"], db.count, isinstance(db, Counting)


def case_all_rows_of_several_batches():
    db = sqlite3.connect("shop.db")
    count = "WITH RECURSIVE n(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n LIMIT 9000) SELECT n FROM n"
    plain = db.execute(count).fetchall()
    db.row_factory = lambda _, row: row[0]
    return plain == [(n,) for n in range(1, 9001)], db.execute(count).fetchall() == list(range(1, 9001))


def case_errors():
    db, seen = sqlite3.connect("shop.db"), []
    late = "SELECT abs(column1) FROM (VALUES (1), (2), (3), (4), (-9223372036854775808))"
    for sql in ("INSERT INTO users (name) VALUES ('ann')", "SELECT nothing", late):
        try:
            seen.extend(db.execute(sql))
        except sqlite3.Error as error:
            seen.append((error, error.sqlite_errorname, db.in_transaction))
    db.rollback()
    db.executescript("CREATE TABLE t (a); DROP TABLE t;")
    try:
        sqlite3.connect("/no/such/folder/x.db")
    except sqlite3.OperationalError as error:
        seen.append(error)
    return seen


def case_the_first_of_endless_rows():
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    return sqlite3.connect(":memory:").execute(counting).fetchmany(5)


def case_a_warm_sqlalchemy_engine():
    users = sa.Table("users", sa.MetaData(), autoload_with=engine())
    with engine().begin() as db:
        deleted = db.execute(users.delete().where(users.c.id > 10).returning(users.c.name)).scalars().all()
        return deleted, db.execute(sa.select(users.c.id, users.c.name)).all()


async def case_aiosqlite():
    async with aiosqlite.connect("shop.db") as db:
        await db.execute("UPDATE users SET name = 'Ann' WHERE id = 1")
        await db.commit()
        return [row async for row in await db.execute("SELECT name FROM users")]


async def case_async_sqlalchemy():
    made = create_async_engine("sqlite+aiosqlite:///shop.db")
    async with made.begin() as db:
        count = await db.scalar(sa.text("SELECT count(*) FROM users"))
    await made.dispose()
    return count


def table(rows=0):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE t (a UNIQUE)")
    db.executemany("INSERT INTO t VALUES (?)", [(n,) for n in range(rows)])
    return db


def case_a_generator_that_reuses_its_row():
    def rows(row, place, buffer):
        for n in range(3):
            buffer[0] += 1
            row[place] = buffer if n else buffer[0]
            yield row

    db = table()
    db.executemany("INSERT INTO t VALUES (:a)", rows({}, "a", bytearray(b"a")))
    db.executemany("INSERT INTO t VALUES (?)", rows([0], 0, bytearray(b"k")))
    return db.execute("SELECT a FROM t").fetchall()


def case_a_generator_that_reads_the_database_the_clock_and_a_tool():
    @otel_replay.tool
    def double(n):
        return 2 * n

    def rows():
        for _ in range(3):
            (count,) = db.execute("SELECT count(*) FROM t").fetchone()
            yield double(count), time.time()

    db = table()
    added = db.executemany("INSERT INTO t SELECT ? WHERE ?", rows()).rowcount
    return added, db.execute("SELECT a FROM t").fetchall()


def case_a_generator_that_raises_midway():
    mine = LookupError("no third row")

    def rows():
        yield from [(1,), (2,)]
        raise mine

    db = table()
    try:
        db.executemany("INSERT INTO t VALUES (?)", rows())
    except LookupError as error:
        return error is mine, error.__context__, db.in_transaction, db.execute("SELECT a FROM t").fetchall()


def case_a_failed_statement_leaves_the_rest_of_its_rows():
    db, seen = table(), []
    for sql, given in [
        ("INSERT INTO t VALUES (?)", [1, 2, 1, 3, 4]),
        ("INSERT INTO none VALUES (?)", [5, 6]),
    ]:
        rows = zip(given)
        try:
            db.executemany(sql, rows)
        except sqlite3.Error as error:
            seen += [error, list(rows)]
    return seen


def case_a_loop_that_changes_the_rows_ahead():
    db, seen = table(40), []
    for (n,) in db.execute("SELECT a FROM t ORDER BY rowid"):
        seen.append(n)
        db.execute("DELETE FROM t WHERE a = ?", (n + 3,))
    return seen


def case_a_cursor_holds_its_lock_until_it_is_read_or_dropped():
    def try_to_write():
        try:
            writer.execute("INSERT INTO l VALUES (0)")
        except sqlite3.OperationalError as error:
            return error

    reader, writer = (sqlite3.connect("shop.db", timeout=0, isolation_level=None) for _ in range(2))
    writer.execute("CREATE TABLE l AS VALUES (1), (2), (3), (4), (5)")
    rows = reader.execute("SELECT * FROM l")
    seen = [(rows.fetchone(), try_to_write()) for _ in range(5)]
    rows = reader.execute("SELECT * FROM l")
    seen.append(try_to_write())
    del rows
    return seen, try_to_write()


def case_every_way_of_reading_one_cursor():
    db = table(12_000)
    rows = db.execute("SELECT a, a FROM t")
    seen = [[next(rows) for _ in range(5)], rows.fetchmany(), rows.fetchmany(size=2)]
    seen += [sum(a for (a, _), _ in zip(rows, range(11_000), strict=False)), len(rows.fetchall())]
    deleted = db.execute("DELETE FROM t WHERE a < 4 RETURNING a")
    return seen, [(row, deleted.rowcount) for row in deleted], len(db.execute("SELECT 1").fetchmany(0))


def case_a_cursor_that_outlives_the_run():
    rows = KEPT["cursor"] = table(50).execute("SELECT a FROM t")
    return [rows.fetchone() for _ in range(20)]


def case_reading_on_after_an_error():
    def picky(_cursor, row):
        return 1 / (row[0] - 4)

    db, seen = table(9), []
    db.row_factory = picky
    rows = db.execute("SELECT a FROM t")
    for read in (rows.fetchall, rows.fetchone, db.close, rows.fetchone, rows.fetchall, db.commit):
        try:
            seen.append(read())
        except (ZeroDivisionError, sqlite3.ProgrammingError) as error:
            seen.append(error)
    return seen


def case_converted_values_that_the_program_changes():
    sqlite3.register_converter("listed", lambda text: [int(text)])
    db = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_COLNAMES)
    rows = db.execute('SELECT column1 AS "n [listed]" FROM (VALUES (NULL), (NULL), (NULL), (1), (2), (3))')
    return [value and value.pop() for (value,) in rows]


async def case_loops_in_tasks_that_interleave():
    async def loop(name):
        for (n,) in db.execute("SELECT a FROM t"):
            await asyncio.sleep(0.001)
            seen[name].append(db.execute("SELECT ?, ?", (name, n)).fetchone())

    db, seen = table(8), {"a": [], "b": []}
    await asyncio.gather(loop("a"), loop("b"))
    return seen


async def case_aiosqlite_with_a_generator():
    def rows(row):
        for row["a"] in range(3):
            yield row

    async with aiosqlite.connect(":memory:") as db:
        await db.execute("CREATE TABLE t (a)")
        await db.executemany("INSERT INTO t VALUES (:a)", rows({}))
        cursor = await db.execute("SELECT a FROM t")
        return [await cursor.fetchone() for _ in range(4)]
