import socket
import time
from contextlib import contextmanager

import pytest

# CrewAI's environment has mcp 1.30.
RELEASES = {"newest": "mcp", "2.3": "mcp in mcp-2.3", "1.30": "mcp in crewai"}
VERSIONS = pytest.mark.parametrize("program", RELEASES.values(), ids=RELEASES, indirect=True)
pytestmark = [pytest.mark.full, VERSIONS]


@contextmanager
def http_server(program, transport, path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (program.folder / "url").write_text(f"http://127.0.0.1:{port}{path}")
    with program.start([program.interpreter, "-m", "mcp_server", transport, str(port)]) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def test_a_stdio_server_is_not_started_on_replay(program):
    recorded = program.replays_warm_and_cold("stdio")
    assert "started" in recorded["effects"]
    assert "packing-" in recorded["result"]
    assert "posting-" in recorded["result"]


@pytest.mark.parametrize(
    ("name", "transport", "path"), [("http", "streamable-http", "/mcp"), ("sse", "sse", "/sse")]
)
def test_an_http_session_replays_with_the_server_stopped(program, name, transport, path):
    with http_server(program, transport, path):
        labels = program.steps(name)
    assert all(label.startswith(("mcp ", "tool ")) for label in labels)
    program.replays_warm_and_cold(name)


def test_a_tool_hinted_read_only_runs_live_on_a_server_started_for_it(program):
    replayed = program.replay("stdio", match="loose", env={"LOOK_UP": "coffee"})
    assert (replayed["error"], replayed["effects"]) == (None, ["started", "stock"])


def test_any_other_tool_never_runs_live(program):
    replayed = program.replay("stdio", match="loose", env={"ORDER": "coffee"})
    assert "Diverged" in replayed["error"]
    assert replayed["effects"] == []


def test_each_of_two_servers_gets_its_own_results_in_either_order(program):
    recorded, replayed = program.record("two_shops"), program.replay("two_shops", env={"SHOPS": "bob ann"})
    assert (replayed["result"], replayed["error"], replayed["effects"]) == (recorded["result"], None, [])


def test_a_call_to_another_server_diverges(program):
    replayed = program.replay("two_shops", env={"SHOPS": "ann carol"})
    assert "$SHOP differs" in replayed["error"]
    assert replayed["effects"] == []


def test_the_highest_level_client_replays(program):
    program.replays_warm_and_cold("client")


def test_a_server_that_failed_to_start_fails_alike(program):
    recorded, replayed = program.record("no_such_server"), program.replay("no_such_server")
    assert "No such file" in recorded["result"]
    assert (replayed["result"], replayed["exact"]) == (recorded["result"], True)
