"""Unchanged agents that do damage are replayed from the command line, and do none."""

from pathlib import Path

import psycopg

from support.programs import Project
from support.provider import Provider, answer

AGENT = Path(__file__).parent / "programs" / "agent.py"


def record(shop, tool, calls):
    def model(request):
        return answer(request, calls=[(tool, calls.pop(0))]) if calls else answer(request, text="Done.")

    with Provider(model) as provider:
        shop.settings.update(provider.env)
        return shop.cli("run", "--", shop.interpreter, AGENT, tool).stdout


def test_a_coding_agent_replays_with_nothing_executed(tmp_path):
    shop = Project(tmp_path)
    commands = ["date +%N > notes; cat notes", "rm precious", "cat precious"]
    (shop.folder / "precious").touch()
    recorded = record(shop, "shell", [{"command": command} for command in commands])
    assert "No such file" in recorded

    (shop.folder / "precious").touch()
    (shop.folder / "notes").unlink()
    assert shop.cli("replay", "last").stdout == recorded
    assert (shop.folder / "precious").exists()
    assert not (shop.folder / "notes").exists()


def test_an_agent_that_deletes_rows_replays_with_the_server_stopped_or_untouched(tmp_path, postgres):
    shop = Project(tmp_path)
    with postgres() as url, psycopg.connect(url, autocommit=True) as db:
        shop.settings["DATABASE_URL"] = url
        db.execute("CREATE TABLE orders AS SELECT 1 AS id, 'paid' AS status, now() AS at")
        recorded = record(shop, "delete_rows", [{"status": "paid"}])
        assert "(1, 'paid', datetime" in recorded
        assert db.execute("SELECT * FROM orders").fetchall() == []

        db.execute("INSERT INTO orders VALUES (2, 'paid')")
        assert shop.cli("replay", "last").stdout == recorded
        assert db.execute("SELECT id FROM orders").fetchall() == [(2,)]
    assert shop.cli("replay", "last").stdout == recorded


def test_a_connection_made_at_start_up_needs_no_server_on_replay(tmp_path, postgres):
    shop, service = Project(tmp_path), AGENT.with_name("service.py")
    with postgres() as url:
        shop.settings["DATABASE_URL"] = url
        recorded = shop.python(service).stdout
    assert "datetime" in recorded
    assert shop.cli("replay", "last", "--", shop.interpreter, service).stdout == recorded
