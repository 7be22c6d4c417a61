"""psycopg, its pools, and SQLAlchemy on top."""

import asyncio
import datetime
import decimal
import functools
import os
import time
from typing import ClassVar

import psycopg
import sqlalchemy as sa
from psycopg import sql
from psycopg.rows import dict_row, namedtuple_row
from psycopg.types.json import Jsonb
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from sqlalchemy import orm
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import otel_replay

URL = os.environ["DATABASE_URL"]
ALCHEMY_URL = URL.replace("postgresql:", "postgresql+psycopg:")


class Base(orm.DeclarativeBase):
    type_annotation_map: ClassVar = {dict: JSONB}


class User(Base):
    __tablename__ = "users"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(unique=True)
    password: orm.Mapped[str | None]
    profile: orm.Mapped[dict | None]


@functools.cache
def engine():
    return sa.create_engine(ALCHEMY_URL, pool_pre_ping=True)


@functools.cache
def other_engine():
    return sa.create_engine(sa.make_url(ALCHEMY_URL).set(database="other"))


def configure(db):
    db.execute("SET statement_timeout = 9000")
    db.commit()


@functools.cache
def pool():
    return ConnectionPool(
        URL, min_size=2, configure=configure, check=ConnectionPool.check_connection, open=True
    )


@functools.cache
def shared():
    return psycopg.connect(URL, autocommit=True)


def warm_up():
    Base.metadata.drop_all(engine())
    Base.metadata.create_all(engine())
    shared().execute("INSERT INTO users (name, password) VALUES ('ann', 'tulip-meadow')")
    pool().wait()
    shared().execute("DROP DATABASE IF EXISTS other")
    shared().execute("CREATE DATABASE other")
    shared().execute("ALTER DATABASE other SET search_path = pg_catalog")
    other_engine().connect().close()


def case_reads_and_writes():
    with psycopg.connect(URL) as db, db.cursor() as cursor:
        add = "INSERT INTO users (name, password, profile) VALUES (%s, %s, %s) RETURNING id"
        first = cursor.execute(add, ("bo", "walnut-harbour", Jsonb({"a": [1]}))).fetchone()
        cursor.executemany(add, ((f"u{n}", None, None) for n in range(3)), returning=True)
        ids = [each.fetchone() for each in cursor.results()]
        cursor.executemany("UPDATE users SET profile = '{}' WHERE id = %s", ids)
        changed = cursor.rowcount
        query = sql.SQL("SELECT id, name, id FROM {} ORDER BY 1").format(sql.Identifier("users"))
        cursor.execute(query)
        rows = [
            cursor.fetchone(),
            cursor.fetchmany(2),
            list(cursor),
            cursor.statusmessage,
            cursor.description,
        ]
        return first, ids, changed, rows, query.as_string(db), db.info.transaction_status, db.info.dbname


def case_types_and_row_factories():
    values = [decimal.Decimal("1.50"), datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC), b"\xff", [1, 2]]
    select = "SELECT %s AS a, %s AS b, %s AS c, %s AS d, int4range(1, 5) AS e, '1 day'::interval AS f"
    return [
        shared().cursor(row_factory=factory, binary=binary).execute(select, values).fetchall()
        for factory, binary in [(dict_row, False), (namedtuple_row, True)]
    ]


def case_a_credential_column():
    return len(shared().execute("SELECT * FROM users").fetchall())


def case_errors_and_savepoints():
    seen = []
    with psycopg.connect(URL) as db:
        with db.transaction():
            db.execute("INSERT INTO users (name) VALUES ('cy')")
            try:
                with db.transaction():
                    db.execute("INSERT INTO users (name) VALUES ('ann')")
            except psycopg.errors.UniqueViolation as error:
                seen.append((str(error), error.sqlstate, error.diag.constraint_name))
        for statement in ("SELECT 'infinity'::date", "SELECT 1/0"):
            try:
                db.execute(statement).fetchone()
            except psycopg.DataError as error:
                seen.append((error, db.info.transaction_status))
        db.rollback()
    return seen


def case_a_lost_connection():
    db = psycopg.connect(URL)
    try:
        db.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    except psycopg.OperationalError as error:
        return type(error), db.closed, db.broken


def case_a_refused_connection():
    try:
        psycopg.connect(URL, dbname="missing", password="quartz-lantern")
    except psycopg.OperationalError as error:
        return str(error)


def case_server_cursor_pipeline_and_prepared_statements():
    with psycopg.connect(URL, prepare_threshold=0) as db:
        with db.cursor("big") as cursor:
            cursor.itersize = 2
            cursor.execute("SELECT generate_series(1, 7)")
            cursor.scroll(1)
            rows = [cursor.fetchone(), *cursor]
        with db.pipeline(), db.transaction():
            first, second = db.execute("SELECT 1"), db.execute("SELECT 2")
            rows += [second.fetchall(), first.fetchall()]
        db.rollback()
    return rows


def case_a_warm_pool():
    with pool().connection() as db:
        return db.execute("DELETE FROM users WHERE name = 'u0' RETURNING id").fetchall()


def case_a_warm_sqlalchemy_engine():
    with orm.Session(engine()) as session:
        session.add_all([User(name="di", profile={"k": 1}), User(name="ed")])
        session.commit()
        session.add(User(name="ann"))
        try:
            session.flush()
        except sa.exc.IntegrityError as error:
            session.rollback()
            problem = error.orig.diag.message_detail
        # How this is written in SQL depends on the server's version, which only the first connection asked.
        chosen = sa.select(User.name).where(User.profile["k"].as_integer() == 1)
        return problem, session.scalars(chosen.execution_options(yield_per=1)).all()


async def case_async_connections_and_pool():
    async def count(connections, name):
        async with connections.connection() as db:
            cursor = await db.execute("SELECT count(*) FROM users WHERE name > %s", [name])
            return await cursor.fetchone()

    async with AsyncConnectionPool(URL, min_size=2, open=False) as connections:
        return await asyncio.gather(*(count(connections, name) for name in "abc"))


async def case_a_query_that_times_out():
    async with await psycopg.AsyncConnection.connect(URL) as db:
        try:
            await asyncio.wait_for(db.execute("SELECT pg_sleep(30)"), 0.2)
        except TimeoutError:
            await db.rollback()
        return await (await db.execute("SELECT 1")).fetchone()


async def case_async_sqlalchemy():
    made = create_async_engine(ALCHEMY_URL, pool_pre_ping=True)
    async with AsyncSession(made) as session:
        await session.execute(sa.delete(User).where(User.name == "ed"))
        await session.commit()
        names = (await session.scalars(sa.select(User.name).order_by(User.id))).all()
    await made.dispose()
    return names


def case_two_databases_answer_housekeeping_each_for_itself():
    seen = []
    for made in (other_engine(), engine()):
        with made.connect() as db:
            seen += [db.scalar(sa.text("SELECT 1")), db.dialect.default_schema_name]
            seen.append(db.connection.driver_connection.info.dbname)
    return seen


@otel_replay.tool
def double(n):
    return 2 * n


def reused_rows(error=None):
    row = {"profile": Jsonb({})}
    for n in range(3):
        row["profile"].obj["n"] = shared().execute("SELECT %s", [double(n)]).fetchone()[0]
        row["at"] = time.time()
        yield row
    if error:
        raise error


CREATE = "CREATE TEMP TABLE t (profile jsonb, at float)"
INSERT = "INSERT INTO t VALUES (%(profile)s, %(at)s)"


def case_generators_of_parameters():
    mine, seen = LookupError("no fourth row"), []
    with psycopg.connect(URL) as db:
        db.execute(CREATE).executemany(INSERT, reused_rows())
        try:
            db.cursor().executemany(INSERT, reused_rows(mine))
        except LookupError as error:
            seen += [error is mine, db.info.transaction_status]
        rows = iter([{"profile": None, "at": 1}, {}, "left"])
        try:
            db.cursor().executemany(INSERT, rows)
        except psycopg.ProgrammingError as error:
            seen += [error, list(rows)]
        return seen, db.execute("SELECT profile FROM t").fetchall()


async def case_async_generators_of_parameters():
    async with await psycopg.AsyncConnection.connect(URL) as db:
        cursor = await db.execute(CREATE)
        await cursor.executemany(INSERT, reused_rows())
        try:
            await cursor.executemany(INSERT, reused_rows(LookupError()))
        except LookupError:
            return await (await db.execute("SELECT profile FROM t")).fetchall()


def case_misuse():
    db, seen = psycopg.connect(URL), []
    for act in (lambda: db.execute(5), lambda: db.cursor().executemany("SELECT 1", 5), db.close, db.commit):
        try:
            act()
        except (TypeError, psycopg.Error) as error:
            seen.append(type(error))
    return seen
