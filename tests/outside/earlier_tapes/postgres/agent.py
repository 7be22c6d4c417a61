import os

import psycopg
import sqlalchemy as sa
from psycopg.types.json import Jsonb

URL = os.environ.get("DATABASE_URL", "postgresql://nobody@127.0.0.1:1/elsewhere")


def main():
    engine = sa.create_engine(URL.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        seen = [connection.scalar(sa.text("SELECT 1")), connection.dialect.server_version_info]
    engine.dispose()
    with psycopg.connect(URL) as db:
        cursor = db.execute("CREATE TEMP TABLE t (a int, b jsonb)")
        cursor.executemany("INSERT INTO t (a, b) VALUES (%s, %s)", ((n, Jsonb({"n": n})) for n in range(3)))
        return seen, cursor.rowcount, db.execute("SELECT * FROM t").fetchall(), db.info.dbname
