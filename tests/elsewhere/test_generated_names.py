"""Names that are made up for savepoints and scratch tables pair one to one with the recorded ones."""

import pytest

from support.programs import Project

PROGRAM = """
    import os, secrets, sqlite3

    db = sqlite3.connect("data.db", isolation_level=None)
    outer, inner, table = f"s{os.getpid()}_x1", f"lib_{secrets.token_hex(16)}", f"t{secrets.token_hex(16)}"
    db.execute(f'SAVEPOINT "{outer}"')
    db.execute(f"SAVEPOINT {inner}")
    db.execute(f"create table {table} (a)")
    db.execute(f"drop table {table}")
    db.execute(f"create table tenant_{'a1' * 16} (a)")
    db.execute(f"ROLLBACK TO {inner}")
    db.execute(f'RELEASE "{outer}"')
"""


@pytest.fixture
def recorded(tmp_path):
    project = Project(tmp_path / "project", OTEL_REPLAY_STORE=tmp_path / "store")
    project.write("app.py", PROGRAM)
    project.cli("run", "--", project.interpreter, "app.py")
    return project


def test_made_up_names_may_differ_but_not_change_places(recorded):
    assert "exactly" in recorded.cli("replay", "last").stderr
    for old, new in (("TO {inner}", "TO {outer}"), ("'a1'", "'b2'")):
        recorded.write("app.py", PROGRAM.replace(old, new))
        assert "diverged" in recorded.cli("replay", "last", status=None).stderr
