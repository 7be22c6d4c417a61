"""sqlite3, aiosqlite, and SQLAlchemy on both."""

import functools
import sqlite3
from sqlite3 import connect

import aiosqlite
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine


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
