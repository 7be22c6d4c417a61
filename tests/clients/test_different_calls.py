"""Two calls that differ in anything that matters never match, and one that has only moved still does."""

import json
import os
import secrets
import sqlite3
import subprocess
import tempfile
import time
import uuid
from contextlib import closing

import httpx
import pytest

import otel_replay
from support.programs import Program
from support.provider import Provider, Reply


@pytest.fixture(autouse=True)
def uninstrumented():
    yield
    otel_replay.uninstrument()


@pytest.fixture(scope="module")
def servers():
    with Provider(lambda _: Reply({"n": 1})) as one, Provider(lambda _: Reply({"n": 2})) as other:
        yield one.url, other.url


@pytest.fixture
def shops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ann", "bob"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.txt").touch()


def replayed(recorded, now, exact=True):
    """What `now` returns in a replay of `recorded`. One whose steps come in another order is not exact."""
    with otel_replay.record() as run:
        recorded()
    with otel_replay.replay(run.trace_id) as player:
        result = now()
    assert player.report.exact == exact, player.report
    return result


def divergence(recorded, now):
    with pytest.raises(otel_replay.Diverged) as raised:
        replayed(recorded, now)
    return raised.value.divergence


def post(url, headers=(), body=b"{}"):
    with httpx.Client(verify=False) as client:  # which spares it loading certificates
        return client.post(url, headers=dict(headers), content=body).json()


@pytest.mark.parametrize(
    ("name", "recorded", "now"),
    [
        ("x-amz-target", "DynamoDB_20120810.GetItem", "DynamoDB_20120810.DeleteItem"),
        ("soapaction", "http://shop.example/2024/Get", "http://shop.example/2024/Delete"),
        ("x-http-method-override", "GET", "DELETE"),
        ("range", "bytes=0-10000", "bytes=10000-20000"),
        ("x-amz-copy-source", "bucket/20240101.csv", "bucket/20240102.csv"),
        ("accept", "application/json", "text/csv"),
        ("x-tenant-id", str(uuid.UUID(int=1)), str(uuid.UUID(int=2))),
        ("host", "ann.example", "bob.example"),
        ("x-dry-run", "true", "false"),
    ],
)
def test_a_header_that_says_what_is_asked_is_compared(servers, name, recorded, now):
    found = divergence(lambda: post(servers[0], {name: recorded}), lambda: post(servers[0], {name: now}))
    assert (found.path, found.recorded, found.now) == (f"header {name}", recorded, now)


def test_headers_that_differ_in_each_run_are_not_and_their_values_are_not_stored(servers):
    def headers(machine):
        made_up = ("Authorization", "Cookie", "X-Request-Id", "traceparent", "X-Unheard-Of")
        fixed = {"User-Agent": machine, "X-Client-Hostname": machine, "X-Began": str(time.time())}
        return {name: secrets.token_hex(12) for name in made_up} | fixed

    server, laptop = [headers("pluto") for _ in range(2)], [headers("laptop") for _ in range(2)]
    answers = replayed(
        lambda: [post(servers[0], each) for each in server],
        lambda: [post(servers[0], each) for each in laptop],
    )
    assert answers == [{"n": 1}] * 2
    stored = b"".join(step.context for step in otel_replay.load("last")).decode()
    assert [name for name, value in server[0].items() if value in stored] == []


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        (f'{{"id": {2**70}}}', f'{{"id": {2**70 + 1}}}'),
        ('{"sum": 0.10000000000000000001}', '{"sum": 0.10000000000000000002}'),
        ('{"do": "read", "do": "stop"}', '{"do": "drop", "do": "stop"}'),
    ],
)
def test_bodies_that_a_parser_would_merge_are_told_apart(servers, recorded, now):
    found = divergence(lambda: post(servers[0], body=recorded), lambda: post(servers[0], body=now))
    assert (found.reason, found.recorded, found.now) == ("changed", recorded, now)


def test_the_order_of_keys_and_the_spacing_still_do_not_count(servers):
    recorded, now = json.dumps({"a": 2**70, "b": "é"}), f'{{"b":"é","a":{2**70}}}'
    assert replayed(lambda: post(servers[0], body=recorded), lambda: post(servers[0], body=now)) == {"n": 1}


def test_two_local_servers_keep_their_own_answers(servers):
    one, other = servers
    swapped = replayed(lambda: [post(one), post(other)], lambda: [post(other), post(one)], exact=False)
    assert swapped == [{"n": 2}, {"n": 1}]
    assert divergence(lambda: [post(one), post(other)], lambda: [post(one), post(one)]).path == "server"
    assert replayed(lambda: post(one), lambda: post(other)) == {"n": 1}


@pytest.mark.parametrize(
    ("path", "recorded", "now"),
    [
        ("working folder", {"cwd": "ann"}, {"cwd": "bob"}),
        ("working folder", {}, {"cwd": "bob"}),
        ("$TARGET", {"env": {"TARGET": "staging"}}, {"env": {"TARGET": "production"}}),
        ("check", {}, {"check": True}),
        ("text", {}, {"text": True}),
    ],
)
def test_what_decides_what_a_command_does_is_compared(shops, path, recorded, now):
    def run(options):
        return lambda: subprocess.run(["ls"], capture_output=True, **options)

    assert divergence(run(recorded), run(now)).path == path


def test_a_change_of_folder_in_the_run_counts(shops, tmp_path):
    def run(folder):
        os.chdir(folder)
        try:
            subprocess.check_output("ls")
        finally:
            os.chdir(tmp_path)

    assert divergence(lambda: run("ann"), lambda: run("bob")).path == "working folder"


def test_two_like_processes_keep_their_own_output():
    def run(order):
        children = [subprocess.Popen("echo $$", shell=True, stdout=subprocess.PIPE) for _ in range(2)]
        return all(int(children[at].communicate()[0]) == children[at].pid for at in order)

    assert replayed(lambda: run([0, 1]), lambda: run([1, 0]), exact=False)


def test_a_statement_for_another_sqlite_file_diverges(shops):
    def ask(path):
        with closing(sqlite3.connect(path, uri=True)) as db:
            return db.execute("SELECT 1").fetchall()

    assert divergence(lambda: ask("ann/shop.db"), lambda: ask("bob/shop.db")).path == "database"
    assert divergence(lambda: ask("ann/shop.db"), lambda: ask(":memory:")).path == "database"
    assert replayed(lambda: ask("ann/shop.db"), lambda: ask("file:ann/shop.db?mode=ro")) == [(1,)]


def test_a_run_replays_in_another_checkout_with_other_paths_and_in_another_order(tmp_path):
    source = """
        import contextlib, os, sqlite3, subprocess, tempfile

        scratch = tempfile.mkdtemp(dir=os.curdir)

        def main():
            found = {"scratch": subprocess.check_output("pwd", cwd=scratch)}
            for name in os.environ["ORDER"].split():
                with contextlib.closing(sqlite3.connect(f"{os.environ['DATA']}/{name}/shop.db")) as db:
                    rows = db.execute("SELECT random()").fetchall()
                found[name] = rows, subprocess.check_output("pwd", cwd=os.path.abspath(name))
            return sorted(found.items())
    """
    server, laptop = Program(tmp_path / "server", source), Program(tmp_path / "laptop", source)
    for name in ("ann", "bob"):
        (server.folder / name).mkdir()
        (tmp_path / "data" / name).mkdir(parents=True)
    recorded = server.record(ORDER="ann bob", DATA=tmp_path / "data")
    laptop.trace_id = server.trace_id
    copies = tmp_path / "copies" / "of" / "it"
    assert laptop.replay(ORDER="ann bob", DATA=copies) == recorded
    assert laptop.replay(exact=False, ORDER="bob ann", DATA=copies) == recorded


def test_a_program_that_is_started_in_another_folder_still_finds_its_database(shops, tmp_path):
    def ask():
        with closing(sqlite3.connect(tmp_path / "ann" / "shop.db")) as db:
            return db.execute("SELECT 1").fetchall()

    with otel_replay.record() as run:
        ask()
    for folder in ("ann", "bob"):
        os.chdir(tmp_path / folder)
        with otel_replay.replay(run.trace_id):
            assert ask() == [(1,)]


def test_a_database_in_a_new_temporary_file_still_matches():
    def ask(file):
        with closing(sqlite3.connect(file.name)) as db:
            return db.execute("SELECT 1").fetchall()

    with tempfile.NamedTemporaryFile() as old, tempfile.NamedTemporaryFile() as new:
        assert replayed(lambda: ask(old), lambda: ask(new)) == [(1,)]


@pytest.mark.parametrize("names", [("10001", "20002"), ("2024-01-01", "2024-01-02"), ("a1b2c3", "d4e5f6")])
@pytest.mark.parametrize("start", [".", "ann"], ids=["in the run's folder", "beside it"])
def test_a_folder_or_database_that_is_named_by_an_id_counts(shops, tmp_path, names, start):
    def ask(path):
        with closing(sqlite3.connect(path)) as db:
            db.execute("SELECT 1")

    old, new = (tmp_path / "bob" / name for name in names)
    old.mkdir()
    os.chdir(start)
    assert divergence(lambda: ask(f"{old}.db"), lambda: ask(f"{new}.db")).path == "database"
    found = divergence(lambda: subprocess.run("true", cwd=old), lambda: subprocess.run("true", cwd=new))
    assert found.path == "working folder"


def test_a_folder_that_tempfile_or_the_process_id_has_named_still_matches(tmp_path):
    source = """
        import os, subprocess, tempfile

        def main():
            os.mkdir(own := f"job-{os.getpid()}")
            folders = own, tempfile.mkdtemp(prefix="job-", dir=".")
            return [subprocess.check_output("pwd", cwd=folder) for folder in folders]
    """
    program = Program(tmp_path, source)
    assert program.record() == program.replay()


def test_a_command_that_names_the_runs_temporary_files_matches_by_their_content(shops):
    def run(text="echo 1"):
        with (
            tempfile.NamedTemporaryFile("w", suffix=".sh") as script,
            tempfile.TemporaryDirectory(dir=".") as at,
        ):
            print(text, file=script, flush=True)
            with tempfile.NamedTemporaryFile() as first, tempfile.NamedTemporaryFile() as second:
                subprocess.run(f"sh {script.name} | tee '{at}/out' {first.name} >{second.name}", shell=True)
                return subprocess.check_output(["cat", first.name, f"{at}/out"])

    assert replayed(run, run) == b"1\n1\n"
    assert "temporary file" in divergence(run, lambda: run("echo 2")).path


def test_a_pipeline_whose_last_process_waits_for_the_first_has_both_statuses():
    def run():
        first = subprocess.Popen("echo a; exit 3", shell=True, stdout=subprocess.PIPE)
        last = subprocess.Popen("cat", stdin=first.stdout, stdout=subprocess.PIPE)
        first.stdout.close()
        wait = last.wait
        last.wait = lambda timeout=None: (first.wait(), wait())[1]  # as plumbum does
        return last.communicate(), first.returncode, last.returncode

    assert replayed(run, run) == ((b"a\n", None), 3, 0)


def test_advice_that_would_repeat_a_side_effect_says_so(servers):
    def ask(body):
        return lambda: post(
            f"{servers[0]}/v1/responses", body=json.dumps({"model": "m", "input": "hi"} | body)
        )

    assert "side effects" not in divergence(ask({}), ask({"input": "bye"})).advice
    hosted = divergence(ask({}), ask({"tools": [{"type": "mcp"}]})).advice
    assert "--live 'chat m'. That repeats the side effects" in hosted
    plain = divergence(lambda: post(servers[0]), lambda: post(servers[0], body=b"[]")).advice
    assert "That repeats the side effects" in plain
