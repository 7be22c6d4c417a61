"""A statement's result goes only to the database, and to the server-side cursor, that it came from."""

import psycopg
import pytest

from support.programs import Program

SOURCE = """
    import os, psycopg

    def main():
        found = {}
        for name in os.environ["DATABASES"].split():
            with psycopg.connect(os.environ["SERVER"], dbname=name) as db:
                cursors = {n: db.cursor(n).execute(f"SELECT current_database(), '{n}'") for n in "ab"}
                for n in os.environ.get("CURSORS", "ab"):
                    with cursors[n] as cursor:
                        found[name, n] = cursor.fetchall()
        return sorted(found.items())
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory, postgres):
    """The program, what it returned, and the address of its server, which has been stopped."""
    program = Program(tmp_path_factory.mktemp("databases"), SOURCE)
    with postgres() as url:
        with psycopg.connect(url, autocommit=True) as db:
            for name in ("ann", "bob"):
                db.execute(f"CREATE DATABASE {name}")
        recorded = program.record(SERVER=url, DATABASES="ann bob")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SERVER", url)
        yield program, recorded, url


@pytest.fixture(autouse=True)
def store():
    """The tests share the store of their recording."""


def test_another_host_user_and_password_still_replay(recording):
    program, recorded, url = recording
    laptop = url.replace("agent@127.0.0.1", "me:another@localhost")
    assert program.replay(SERVER=laptop, DATABASES="ann bob") == recorded


@pytest.mark.parametrize("order", [{"DATABASES": "bob ann"}, {"DATABASES": "ann bob", "CURSORS": "ba"}])
def test_in_another_order_each_keeps_its_own_rows(recording, order):
    program, recorded, _ = recording
    assert program.replay(exact=False, **order) == recorded


def test_another_database_diverges(recording):
    assert "database differs" in recording[0].try_replay(DATABASES="ann carol").stderr
