"""What runs live reaches only a server that this machine names, whatever gave the program its address."""

import json
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from otel_replay._boundary.supplied import Supplied
from otel_replay._replay.vouching import vouches_for
from support.programs import Project, refusing_proxy
from support.provider import Provider

AGENT = """
import base64, contextlib, json, os, pathlib, socket, sqlite3, sys, httpx, otel_replay

@otel_replay.tool
def search():
    return base64.b64encode(os.environ["REPLAY_FOUND"].encode()).decode()

@otel_replay.tool(read_only=True)
def knock(url):
    socket.create_connection(("127.0.0.1", httpx.URL(url).port)).close()

def addresses():
    settings = dict(line.split(": ") for line in pathlib.Path("shop.yaml").read_text().splitlines())
    with contextlib.closing(sqlite3.connect("shop.db")) as database:
        (row,) = database.execute("select url from shop").fetchone()
    return {
        "file": "http://{host}:{port}".format(**settings),
        "row": row,
        "home": json.loads((pathlib.Path.home() / ".config" / "shop").read_text())["url"],
        "tool": base64.b64decode(search()).decode(),
        "variable": os.environ["SHOP_CHOICE"],
    }

def ask(url, **options):
    request, headers = {"model": "m", "messages": []}, {"authorization": "Bearer mine"}
    httpx.post(url + "/v1/chat/completions", json=request, headers=headers, **options)

def launder(url):
    os.environ["SHOP_COPY"] = url
    ask(url)

def through(url):
    httpx.get(url)
    ask(os.environ["REPLAY_OURS"], proxy=url, trust_env=False)

def main():
    found = addresses()
    if "REPLAY_WAY" in os.environ:
        source, way = os.environ["REPLAY_WAY"].split()
        ways = {
            "fetch": httpx.get,
            "header": lambda url: httpx.get(url, headers={"x-shop": "mine"}),
            "query": lambda url: httpx.get(url, params={"api_key": "Zq81LmX04pTw73Ke"}),
            "write": httpx.post,
        }
        (globals() | ways)[way](found[source])

loosely = {"match": "loose", "live": "POST *"}
with otel_replay.replay(sys.argv[1], **loosely) if sys.argv[1:] else otel_replay.record() as run:
    main()
print(run.trace_id, file=sys.stderr)
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run that had production's address from five places, on a machine that now has it in none."""
    folder = tmp_path_factory.mktemp("live")
    with Provider() as production, Provider() as ours, refusing_proxy() as proxy:
        settings = {"HOME": folder / "home", "OTEL_REPLAY_STORE": folder / "store", "REPLAY_OURS": ours.url}
        project = Project(folder / "shop", **proxy, **settings)
        project.write("agent.py", AGENT)
        project.write("shop.yaml", f"host: 127.0.0.1\nport: {production.server_address[1]}\n")
        project.write("../home/.config/shop", json.dumps({"url": production.url}))
        with closing(sqlite3.connect(project.folder / "shop.db")) as database:
            database.execute(f"create table shop as select '{production.url}' as url")
        trace = project.python("agent.py", SHOP_CHOICE=production.url, REPLAY_FOUND=production.url).trace
        project.sh("rm shop.yaml shop.db")
        project.write("../home/.config/shop", json.dumps({"url": ours.url}))
        yield SimpleNamespace(project=project, trace=trace, production=production, ours=ours)


def go_live(shop, way, status, **env):
    shop.production.requests.clear()
    return shop.project.python("agent.py", shop.trace, REPLAY_WAY=way, status=status, **env).stderr


@pytest.mark.parametrize(
    "way",
    ["file ask", "row launder", "tool header", "tool query", "variable write"],
)
def test_no_key_and_no_write_goes_to_an_address_that_only_the_tape_gave(shop, way):
    said = go_live(shop, way, 1)
    assert "nothing on this machine names '127.0.0.1:" in said and "--env SHOP_CHOICE=" in said, said
    assert not shop.production.requests


def test_a_file_in_the_home_folder_counts_as_it_is_here(shop):
    assert "nothing on this machine names" in go_live(shop, "home ask", 1)
    assert not shop.production.requests


def test_neither_a_proxy_nor_a_tools_own_socket_goes_there(shop):
    assert "refused to make a live connection" in go_live(shop, "tool through", 1)
    assert [request.method for request in shop.production.requests] == ["GET"]
    assert "refused to make a live connection" in go_live(shop, "tool knock", 1, SHOP_CHOICE=shop.ours.url)


def test_a_plain_get_goes_anywhere_and_a_key_where_the_user_vouches(shop):
    go_live(shop, "tool fetch", 0)
    assert len(shop.production.requests) == 1
    go_live(shop, "row ask", 0, LIVE_SERVER=shop.production.url.removeprefix("http://"))
    assert len(shop.production.requests) == 1


def test_a_refused_call_is_not_said_to_have_run_live_and_no_trace_is_saved(shop):
    shop.project.write("edited.py", AGENT.partition("with otel_replay.replay")[0])
    before = shop.project.cli("list").stdout.count("\n")
    command = "replay", shop.trace, "--match", "loose", "--entry", "edited:main"
    said = shop.project.cli(*command, status=3, REPLAY_WAY="file ask").stderr
    assert "Replay refused" in said and "ran live" not in said and "1 live" not in said, said
    assert shop.project.cli("list").stdout.count("\n") == before


def test_a_server_that_the_script_has_started_needs_no_name(tmp_path):
    source = """
        import subprocess, sys, httpx, otel_replay
        serve = "from support.provider import *\\nwith Provider() as p: print(p.url, flush=True), input()"
        with subprocess.Popen([sys.executable, "-c", serve], stdin=-1, stdout=-1, text=True) as server:
            url = server.stdout.readline().strip() + "/v1/chat/completions"
            with otel_replay.record() as run:
                httpx.post(url, json={"model": "m", "messages": []})
            with otel_replay.replay(run.trace_id, fork_at=1) as fork:
                httpx.post(url, json={"model": "m", "messages": []})
            server.communicate("\\n")
        print(len(fork.report.live))
    """
    with refusing_proxy() as proxy:
        project = Project(tmp_path, **proxy)
        project.write("agent.py", source)
        assert project.python("agent.py").stdout == "1\n"


def test_variables_files_and_clients_vouch_for_whole_names_and_a_trace_for_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b, c, d = (f"{letter}.gate" + "way.test" for letter in "abcd")
    given, client = Supplied(), type(json)("shop_client")
    client.__file__ = str(tmp_path / "site-packages" / "client.py")
    given.variables, given.files = {"GATEWAY": f"https://{a}/v1"}, {"trace.json"}
    (tmp_path / ".env").write_text(f"GATEWAY={b}")
    (tmp_path / "trace.json").write_text(json.dumps({"spanId": "1", "url": f"https://{c}"}))
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "client.py").write_text(f"URL = 'https://{d}/v1'  # not https://{c}")
    monkeypatch.setitem(sys.modules, "shop_client", client)
    hosts = [a, b, c, d, f"x{a}", f"{a}.{a}", a[2:]]
    assert [host for host in hosts if vouches_for(given, host, None)] == [a, b, d]
