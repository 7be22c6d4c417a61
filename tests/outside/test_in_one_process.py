"""Replays beside real connections and processes: changes, forks, and what is not captured."""

import contextlib
import itertools
import select
import sqlite3
import subprocess
import tempfile

import psycopg
import pytest
import sqlalchemy as sa

import otel_replay
from otel_replay.errors import Diverged, Refused


def recorded(program):
    with otel_replay.record() as run:
        program()
    return run.trace_id


def put_patches_on():
    # instrument() would also make a run of the whole test session.
    recorded(lambda: None)


@pytest.fixture(scope="module")
def server(postgres):
    with postgres() as url:
        yield url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.full)])
def database(request, tmp_path):
    """A function that connects to a database with a table of 1, 2 and 3, and its URL for SQLAlchemy."""
    put_patches_on()
    lite = request.param == "sqlite"
    address = str(tmp_path / "db") if lite else request.getfixturevalue("server")
    url = f"sqlite:///{address}" if lite else address.replace("postgresql:", "postgresql+psycopg:")
    with contextlib.ExitStack() as opened:

        def connect():
            return opened.enter_context(contextlib.closing((sqlite3 if lite else psycopg).connect(address)))

        db = connect()
        db.execute("DROP TABLE IF EXISTS numbers")
        db.execute("CREATE TABLE numbers AS SELECT 1 AS n UNION SELECT 2 UNION SELECT 3")
        db.commit()
        connect.url = url
        yield connect


def numbers(db):
    return [n for (n,) in db.execute("SELECT n FROM numbers ORDER BY 1")]


def delete(db, n):
    db.execute(f"DELETE FROM numbers WHERE n = {n}")
    db.commit()


def test_a_replay_leaves_an_open_connection_untouched_and_usable(database):
    db = database()
    trace_id = recorded(lambda: (delete(db, 1), numbers(db), db.commit()))
    db.execute("INSERT INTO numbers VALUES (1)")
    db.commit()
    with otel_replay.replay(trace_id):
        delete(db, 1)
        assert numbers(db) == [2, 3]
        db.commit()
    assert numbers(db) == [1, 2, 3]


def test_a_changed_statement_diverges_and_is_not_run(database):
    trace_id = recorded(lambda: delete(database(), 1))
    with pytest.raises(Diverged, match="n = 2"), otel_replay.replay(trace_id, match="loose"):
        delete(database(), 2)
    assert numbers(database()) == [2, 3]


def test_a_fork_connects_for_the_statements_that_may_run_live(database):
    trace_id = recorded(lambda: delete(database(), 1))
    with otel_replay.replay(trace_id, fork_at=1, live=["DELETE", "COMMIT"]) as player:
        delete(database(), 2)
    assert numbers(database()) == [3]
    with otel_replay.replay(player.report.saved_as) as again:
        delete(database(), 2)
    assert again.report.exact


def test_a_fork_writes_each_row_of_a_generator_that_reuses_one(database):
    def add(db):
        row, mark = [0], "?" if isinstance(db, sqlite3.Connection) else "%s"
        db.cursor().executemany(f"INSERT INTO numbers VALUES ({mark})", (row for row[0] in (4, 5)))
        db.commit()

    trace_id = recorded(lambda: add(database()))
    with otel_replay.replay(trace_id, fork_at=1, live=["INSERT", "COMMIT"]):
        add(database())
    assert numbers(database()) == [1, 2, 3, 4, 4, 5, 5]


COUNT = "WITH RECURSIVE n(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n LIMIT 20) SELECT {} FROM n"


def read_singly(count, column="n"):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        return list(itertools.islice(db.execute(COUNT.format(column)), count))


def test_a_loop_that_reads_more_or_fewer_rows_than_it_did_is_not_exact():
    trace_id = recorded(lambda: read_singly(10))
    with pytest.raises(Diverged), otel_replay.replay(trace_id):
        read_singly(11)
    with otel_replay.replay(trace_id) as player:
        read_singly(9)
    assert "left before the end" in str(player.report)


def test_a_credential_deep_in_a_loop_is_redacted_and_the_replay_says_so():
    column = "iif(n = 7, 'tulip' || '-meadow', NULL) AS password"
    trace_id = recorded(lambda: read_singly(10, column))
    with otel_replay.replay(trace_id) as player:
        assert "REDACTED" in read_singly(10, column)[6][0]
    assert not player.report.exact


def test_the_tape_of_a_fork_has_the_rows_of_a_loop_that_came_from_the_tape():
    def program(n):
        return read_singly(10), read_singly(10, f"n + {n}")

    trace_id = recorded(lambda: program(1))
    with otel_replay.replay(trace_id, fork_at=2, live=["WITH"]) as player:
        forked = program(2)
    with otel_replay.replay(player.report.saved_as) as again:
        assert program(2) == forked == ([(n,) for n in range(1, 11)], [(n,) for n in range(3, 13)])
    assert again.report.exact


def test_a_live_tool_gets_a_connection_that_its_pool_has_set_up(database):
    @otel_replay.tool(read_only=True)
    def read(db):
        return db.scalars(sa.text("SELECT n FROM mine ORDER BY 1")).all()

    def program():
        engine = sa.create_engine(database.url)

        @sa.event.listens_for(engine, "connect")
        def set_up(db, _):
            db.execute("CREATE TEMP VIEW mine AS SELECT n FROM numbers")
            db.commit()

        with engine.connect() as db:
            found = read(db)
        engine.dispose()
        return found

    trace_id = recorded(program)
    delete(database(), 1)
    with otel_replay.replay(trace_id) as player:
        assert program() == [1, 2, 3]
    assert player.report.exact
    with otel_replay.replay(trace_id, fork_at=1):
        assert program() == [2, 3]


def test_a_transaction_may_start_or_end_in_a_tool_that_replay_skips(database):
    @otel_replay.tool
    def remove(db, n, commit):
        db.execute(f"DELETE FROM numbers WHERE n = {n}")
        if commit:
            db.commit()

    def program(db):
        remove(db, 1, commit=False)
        db.commit()
        db.execute("INSERT INTO numbers VALUES (4)")
        remove(db, 2, commit=True)
        db.commit()
        return numbers(db), db.rollback()

    trace_id = recorded(lambda: program(database()))
    with otel_replay.replay(trace_id) as player:
        assert program(database()) == ([3, 4], None)
    assert player.report.exact


def test_a_forgotten_commit_diverges(database):
    trace_id = recorded(lambda: delete(database(), 1))
    with pytest.raises(Diverged, match="COMMIT"), otel_replay.replay(trace_id):
        database().execute("DELETE FROM numbers WHERE n = 1")


def test_copy_is_refused_on_replay(server):
    def load(db):
        with db.cursor().copy("COPY loaded FROM STDIN") as copy:
            copy.write_row([1])

    with psycopg.connect(server, autocommit=True) as db:
        db.execute("CREATE TEMP TABLE loaded (n int)")
        trace_id = recorded(lambda: load(db))
        with pytest.raises(Refused, match="COPY"), otel_replay.replay(trace_id):
            load(db)
        assert db.execute("SELECT * FROM loaded").fetchall() == [(1,)]


def test_a_sqlite_connection_older_than_the_patches_is_not_written_to(tmp_path):
    put_patches_on()
    otel_replay.uninstrument()
    assert type(sqlite3.dbapi2.connect) is type(sqlite3.connect) is type(len)
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
        db.execute("CREATE TABLE numbers AS SELECT 1 AS n")
        trace_id = recorded(lambda: delete(db, 5))
        with pytest.raises(Refused, match="before instrument"), otel_replay.replay(trace_id):
            delete(db, 1)
        assert numbers(db) == [1]


def test_a_changed_command_or_input_diverges():
    trace_id = recorded(lambda: subprocess.run(["cat"], input=b"a", capture_output=True))
    for command, text, field in [(["cat", "-n"], b"a", "args"), (["cat"], b"b", "input")]:
        with pytest.raises(Diverged, match=field), otel_replay.replay(trace_id):
            subprocess.run(command, input=text, capture_output=True)


def test_a_shell_that_outlives_runs_gets_no_command_from_a_replay(tmp_path):
    def ask(line):
        shell.stdin.write(f"{line}\n")
        return shell.stdout.readline()

    put_patches_on()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(["sh"], **pipes) as shell:
        trace_id = recorded(lambda: ask("n=$((n + 1)); echo $n"))
        with otel_replay.replay(trace_id):
            assert ask("n=$((n + 1)); echo $n") == "1\n"
        assert ask("echo $n") == "1\n"


@pytest.mark.parametrize("options", [{}, {"bufsize": 0}, {"text": True}])
def test_a_pipe_that_is_left_open_gives_its_resource_warning(options):
    with otel_replay.record():
        process = subprocess.Popen(["true"], stdout=subprocess.PIPE, **options)
        process.wait()
        with pytest.warns(ResourceWarning, match="unclosed file") as caught:
            del process
    assert len(caught) == 1


def test_select_sees_a_recorded_pipe():
    with otel_replay.record(), subprocess.Popen(["echo", "hi"], stdout=subprocess.PIPE) as process:
        assert select.select([process.stdout], [], [], 60)[0] == [process.stdout]
        assert process.stdout.read() == b"hi\n"


def test_output_sent_to_a_file_makes_the_replay_inexact():
    with tempfile.TemporaryFile() as file:
        trace_id = recorded(lambda: subprocess.run(["date"], stdout=file))
        with otel_replay.replay(trace_id) as player:
            subprocess.run(["date"], stdout=file)
    assert "wrote to a file" in str(player.report)


def test_a_pipes_descriptor_is_refused_on_replay():
    def program():
        with subprocess.Popen(["true"], stdout=subprocess.PIPE) as process:
            process.stdout.fileno()

    trace_id = recorded(program)
    with pytest.raises(Refused, match="file descriptor"), otel_replay.replay(trace_id):
        program()
