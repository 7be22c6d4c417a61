import sqlite3

LATE_ERROR = "SELECT abs(column1) FROM (VALUES (1), (2), (3), (4), (5), (-9223372036854775808))"


def failing_rows():
    yield (99, None)
    raise LookupError


def main():
    db, seen = sqlite3.connect(":memory:"), []
    db.execute("CREATE TABLE t (a, b)")
    with db:
        db.executemany(
            "INSERT INTO t (a, b) VALUES (?, ?)", ((n, b"\xff" if n == 2 else 0.5) for n in range(20))
        )
        db.executemany("UPDATE t SET b = :b WHERE a = :a", iter([{"a": 1, "b": "one"}]))
        db.executemany("DELETE FROM t WHERE a = ?", iter([]))
    rows = db.execute("SELECT * FROM t")
    seen += [rows.fetchone(), rows.fetchmany(4), next(rows), rows.fetchall(), rows.fetchone()]
    for (a,) in db.execute("SELECT a FROM t WHERE a < 9"):
        seen.append(db.execute("DELETE FROM t WHERE a = ?", (a + 1,)).rowcount if a % 4 == 0 else a)
    seen.append(db.execute("SELECT a, a FROM t").fetchmany(3))
    try:
        seen.extend(db.execute(LATE_ERROR))
    except sqlite3.OperationalError as error:
        seen.append(error)
    try:
        db.executemany("INSERT INTO t VALUES (?, ?)", failing_rows())
    except LookupError:
        db.row_factory = sqlite3.Row
    seen += [dict(row) for row in db.execute("SELECT count(*) AS n FROM t")]
    db.commit()
    db.close()
    return seen
