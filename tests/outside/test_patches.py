"""What the patches for databases and commands leave alone, and what happens when they can't go on."""

import pytest

from support.programs import Program

OLDER_CONNECTIONS = """
import gc, sqlite3, sys
import otel_replay

def main():
    db, traced = sqlite3.connect(":memory:"), []
    db.execute("CREATE TABLE t AS SELECT 1")
    db.set_authorizer(lambda *_: sqlite3.SQLITE_OK)
    db.set_trace_callback(traced.append)
    held = gc.get_referents(db), sys.getrefcount(db)
    if sys.argv[1] == "frozen":
        gc.freeze()
    with otel_replay.record() as run:
        db.execute("SELECT 'recorded'")
    assert (gc.get_referents(db), sys.getrefcount(db)) == held
    try:
        with otel_replay.replay(run.trace_id):
            db.execute("DELETE FROM t")
    except otel_replay.errors.Refused:
        traced.clear()
    assert db.execute("SELECT * FROM t").fetchall() == [(1,)]
    otel_replay.uninstrument()
    assert gc.get_referents(db) == held[0]
    db.execute("SELECT 'off'")
    db.close()
    print(traced)

main()
"""


@pytest.mark.parametrize("how", ["plain", "frozen"])
def test_an_older_sqlite_connection_is_guarded_and_keeps_its_own_trace_callback(tmp_path, how):
    done = Program(tmp_path, OLDER_CONNECTIONS).python("agent.py", how)
    assert done.stdout == f"""{["SELECT * FROM t", "SELECT 'off'"]}\n""", done.stderr


@pytest.mark.parametrize(
    ("module", "move", "name"),
    [
        ("psycopg", "del psycopg._cursor_base.BaseCursor._execute_gen", "psycopg"),
        ("psycopg", "psycopg._cursor_base.BaseCursor._execute_gen = lambda self, sql: 0", "psycopg"),
        ("aiosqlite", "aiosqlite.Connection._execute = lambda self, job: 0", "sqlite3"),
        ("sqlalchemy", "del sqlalchemy.pool.base._ConnectionRecord._ConnectionRecord__connect", "sqlalchemy"),
        ("asyncio", "asyncio.StreamReader = type('StreamReader', (), {})", "subprocess"),
    ],
)
def test_a_private_name_that_has_moved_switches_its_instrumentor_off(tmp_path, module, move, name):
    source = f"import {module}, otel_replay\n{move}\notel_replay.instrument()"
    done = Program(tmp_path, source).python("agent.py")
    assert done.returncode == 0, done.stderr
    assert f"{name} was not recorded: this release of {module}" in done.stderr


def test_patched_functions_copy_and_pickle_as_the_originals_do_and_come_off(tmp_path):
    source = """
        import copy, os, pickle, sqlite3, subprocess
        import cloudpickle, psycopg
        import otel_replay

        def patched():
            return [os.system, os.kill, sqlite3.connect, subprocess.run, subprocess.Popen.wait]

        originals = patched()
        for _ in range(2):
            otel_replay.instrument()
            assert list(map(id, patched())) != list(map(id, originals))
            for function in patched():
                assert copy.deepcopy(function) == function
                assert pickle.loads(pickle.dumps(function)) == function
                assert pickle.loads(cloudpickle.dumps(function)) == function
            assert pickle.loads(cloudpickle.dumps(psycopg.connect)).__self__ is psycopg.Connection
            otel_replay.uninstrument()
            assert list(map(id, patched())) == list(map(id, originals))
    """
    done = Program(tmp_path, source).python("agent.py")
    assert done.returncode == 0, done.stderr
