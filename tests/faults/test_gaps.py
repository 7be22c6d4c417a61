"""A fault while a gap is being looked for or noted changes nothing."""

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import os, socket, tempfile
import otel_replay
from support.injection import check

def scenario():
    with otel_replay.record(), socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client, listener.accept()[0] as served:
            client.sendall(b"once")
            client.shutdown(socket.SHUT_WR)
            received = served.recv(100), served.recv(100)
        child = os.posix_spawnp("true", ["true"], {})
        forked = os.fork() or os._exit(7)
        with tempfile.TemporaryDirectory() as folder:
            return received, os.waitpid(child, 0)[1], os.waitpid(forked, 0)[1], os.listdir(folder)

ours = "otel_replay._guard", "otel_replay._instrumentors.unrecorded", "otel_replay._boundary.gaps"
check(scenario, only=ours)
"""


def test_sockets_and_processes_outside_steps(tmp_path):
    found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py"))
    assert found["expected"] == "((b'once', b''), 0, 1792, [])"
