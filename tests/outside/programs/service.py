"""A program that connects as it starts, and records one job later."""

import os

import psycopg

import otel_replay

otel_replay.instrument()
db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
with otel_replay.record("job"):
    print(db.execute("SELECT random(), now()").fetchall())
db.close()
