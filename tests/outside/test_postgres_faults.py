"""A fault anywhere in the recording of a statement changes no result, and no write is repeated or lost."""

from support.injection import assert_unchanged
from support.programs import Program

POSTGRES = """
import asyncio, os
import psycopg, psycopg_pool
import otel_replay
from support.injection import check

URL, ADD = os.environ["DATABASE_URL"], "INSERT INTO t VALUES (%s)"

def rows(asked, *numbers):
    for number in numbers:
        asked.append(1 / number)
        yield [number]

def attempt(seen, action, *args, **kwargs):
    try:
        action(*args, **kwargs)
    except (psycopg.Error, ZeroDivisionError) as error:
        seen.append(type(error))

def plain():
    seen = []
    attempt(seen, psycopg.connect, URL, dbname="missing")
    with psycopg.connect(URL) as db:
        cursor = db.execute("CREATE TEMP TABLE t (a int)")
        with db.transaction():
            cursor.executemany(ADD, rows(seen, 1, 2))
            cursor.executemany(ADD, [[3]])
        attempt(seen, cursor.executemany, ADD, rows(seen, 4, 0))
        db.commit()
        attempt(seen, db.execute, "SELECT 1 / 0")
        db.rollback()
        with db.pipeline():
            db.execute(psycopg.sql.SQL("INSERT INTO {} VALUES (5)").format(psycopg.sql.Identifier("t")))
        with db.cursor("named") as named:
            named.execute("SELECT a FROM t").scroll(1)
            seen.append(named.fetchall())
        db.commit()
        psycopg_pool.ConnectionPool.check_connection(db)
    return seen

async def awaited():
    seen = []
    async with await psycopg.AsyncConnection.connect(URL, autocommit=True) as db:
        await psycopg_pool.AsyncConnectionPool.check_connection(db)
        cursor = await db.execute("CREATE TEMP TABLE t (a int)")
        await cursor.executemany(ADD, rows(seen, 1, 2))
        try:
            await cursor.executemany(ADD, rows(seen, 0))
        except ZeroDivisionError:
            return seen, await (await db.execute("SELECT a FROM t")).fetchall()

def scenario():
    with otel_replay.record():
        return plain(), asyncio.run(awaited())

generators = ["_announced", "_until_statement", "Statement.run"]
check(scenario, "otel_replay._instrumentors.sql", carriers=generators)
"""


def test_no_fault_reaches_a_program_that_uses_postgres(tmp_path, postgres):
    with postgres() as url:
        done = Program(tmp_path, POSTGRES).python("agent.py", DATABASE_URL=url)
    assert "[(2,), (3,), (4,), (5,)]" in assert_unchanged(done)["expected"]
