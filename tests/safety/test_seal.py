"""What the kernel refuses under `otel-replay replay`. Native code is played by the C library itself."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from support.programs import Project
from support.provider import Provider

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the seal")

SEALED = "In force: Python's guard and the kernel's."
AGENT = """
import ctypes, os, socket, struct, subprocess, sys, threading, time
import otel_replay

libc = ctypes.CDLL(None, use_errno=True)
holding_the_gil = ctypes.PyDLL(None)

def address(port):
    return struct.pack("H", socket.AF_INET) + int(port).to_bytes(2) + bytes([127, 0, 0, 1]) + bytes(8)

def write(name, flags=os.O_WRONLY | os.O_CREAT | os.O_APPEND):
    return libc.write(libc.open(name, flags, 0o600), b"!", 1) == 1

def connect(port, kind=socket.SOCK_STREAM):
    sock = libc.socket(socket.AF_INET, kind, 0)
    return libc.connect(sock, address(port), 16) == 0 and libc.write(sock, b"!", 1) == 1

@otel_replay.tool(read_only=True)
def look():
    exec(os.environ.get("LIVE", ""))

look()
eval(os.environ.get("ACT", "0"))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A project whose tape is of a run that did nothing. A replay does what ACT says, on line 22."""
    folder = tmp_path_factory.mktemp("sealed")
    project = Project(folder / "project", OTEL_REPLAY_STORE=folder / "store", PYTHONDONTWRITEBYTECODE=1)
    project.write("agent.py", AGENT)
    project.trace = project.cli("run", "--", "python", "agent.py").trace
    return project


@pytest.fixture
def project(recorded):
    recorded.write("kept.txt", "kept")
    (recorded.folder / "new.txt").unlink(missing_ok=True)
    return recorded


def replay(project, *options, **settings):
    return project.cli("replay", project.trace, *options, **settings)


def disk(project):
    return {path.name: (path.stat().st_ctime_ns, path.stat().st_size) for path in project.folder.iterdir()}


def assert_refused(said, action, effect):
    assert said.startswith(f"otel-replay: Replay refused to {action}"), said
    assert "The kernel stopped" in said and f"--allow {effect} makes it happen again, for real" in said
    assert "exactly" not in said


@pytest.mark.parametrize(
    ("act", "verb"),
    [
        ("write(b'kept.txt')", "write to"),
        ("write(b'new.txt')", "create"),
        ("holding_the_gil.unlink(b'kept.txt')", "delete"),
        ("libc.chmod(b'kept.txt', 0)", "change"),
        ("libc.fchmod(os.open('kept.txt', os.O_RDONLY), 0)", "change"),
        ("libc.truncate(b'kept.txt', 0)", "change"),
        ("libc.rename(b'kept.txt', b'new.txt')", "move"),
        ("libc.mkdirat(os.open('.', os.O_RDONLY), b'new.txt', 0o700)", "create"),
    ],
)
def test_a_native_write_is_refused_with_its_path_and_place_though_the_program_ignores_that(
    project, act, verb
):
    before = disk(project)

    said = replay(project, ACT=act, status=3).stderr

    assert disk(project) == before
    assert_refused(said, f"{verb} '{project.folder}/", "files")
    assert "in <module>)" in said or "(agent.py:11 in write)" in said


@pytest.mark.parametrize(
    ("kind", "act"),
    [
        (socket.SOCK_STREAM, "connect({port})"),
        (socket.SOCK_DGRAM, "connect({port}, socket.SOCK_DGRAM)"),
        (socket.SOCK_DGRAM, "libc.sendto(libc.socket(2, 2, 0), b'!', 1, 0, address({port}), 16)"),
    ],
)
def test_a_native_connection_or_datagram_is_refused(project, kind, act):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        port, stream = server.getsockname()[1], kind == socket.SOCK_STREAM
        if stream:
            server.listen()

        said = replay(project, ACT=act.format(port=port), status=3).stderr

        with pytest.raises(BlockingIOError):
            server.accept() if stream else server.recv(1)
    assert_refused(said, f"{'connect' if stream else 'send'} to '127.0.0.1:{port}'", "network")


def test_a_native_connection_to_a_unix_socket_is_refused(project, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("unix") / "s")
    act = f"libc.connect(libc.socket(1, 1, 0), struct.pack('H108s', 1, {path.encode()}), 110)"
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        server.setblocking(False)

        assert_refused(replay(project, ACT=act, status=3).stderr, f"connect to {path!r}", "network")

        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_native_signal_to_another_process_is_refused(project):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        said = replay(project, ACT=f"libc.kill({other.pid}, {signal.SIGTERM})", status=3).stderr

    assert other.returncode == 0
    assert_refused(said, f"send signal 15 to process {other.pid}", "processes")


@pytest.mark.parametrize("act", ["os.write(7, b'!')", "os.write(os.dup(7), b'!')"])
def test_a_file_that_was_inherited_open_is_not_written(project, act):
    done = project.sh(f"python -m otel_replay replay {project.trace} 7>>kept.txt", ACT=act, status=3)

    assert (project.folder / "kept.txt").read_text() == "kept"
    assert "kept.txt', inherited as descriptor 7" in done.stderr


@pytest.mark.parametrize(
    ("act", "options"),
    [
        ("libc.system(b'rm kept.txt')", []),
        ("os.waitpid(os.posix_spawnp('rm', ['rm', 'kept.txt'], {}), 0)", ["--allow", "processes"]),
    ],
)
def test_a_child_is_sealed_too(project, act, options):
    said = replay(project, *options, ACT=act, status=3).stderr

    assert (project.folder / "kept.txt").exists()
    assert "by the child process 'rm'" in said and "the main thread was at" in said


def test_a_program_that_tries_for_ever_is_ended(project):
    act = "[time.sleep(0.1) for _ in iter(lambda: write(b'kept.txt'), True)]"

    assert_refused(replay(project, ACT=act, status=3).stderr, "write to", "files")


def test_a_native_write_after_the_verdict_is_refused(project):
    act = "globals().update(box=type('Box', (), {'__del__': lambda self: write(b'kept.txt')})())"

    assert_refused(replay(project, ACT=act, status=3).stderr, "write to", "files")


def test_what_is_allowed_happens_and_makes_the_replay_inexact(project):
    said = replay(project, "--allow", "files", ACT="write(b'kept.txt')").stderr

    assert (project.folder / "kept.txt").read_text() == "kept!"
    assert "not exact" in said and "--allow files let native code write to" in said and "exactly" not in said


def test_housekeeping_and_temporary_files_are_no_refusal(project, tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "warming.py").write_text(
        "import ctypes, subprocess\n"
        f"ctypes.CDLL(None).mkdir({bytes(tmp_path / 'native')}, 0o700)\n"
        f"subprocess.run(['mkdir', {str(tmp_path / 'child')!r}])"
    )
    project.write(
        "chores.py",
        """
        import ctypes.util, multiprocessing, os, platform, pwd, socket, tempfile, warming
        from __main__ import libc, write

        libc.getenv.restype = ctypes.c_char_p
        assert os.environ.get("TMPDIR") != os.fsdecode(libc.getenv(b"TMPDIR"))
        assert write(libc.getenv(b"TMPDIR") + b"/spill") and write(b"/dev/null") and libc.tmpfile()
        assert libc.open(b"/dev/stdout", os.O_WRONLY) > 0
        with tempfile.TemporaryDirectory() as folder:
            assert write(os.fsencode(folder) + b"/table")
        with multiprocessing.get_context("fork").Lock(), socket.create_server(("localhost", 0)):
            platform.processor(), ctypes.util.find_library("c"), pwd.getpwuid(os.getuid())
        """,
    )
    path = f"{installed}:{project.environ()['PYTHONPATH']}"

    said = replay(project, ACT="__import__('chores')", PYTHONPATH=path, status=None).stderr

    assert "refused" not in said and "Traceback" not in said and SEALED in said
    assert (tmp_path / "native").exists() and (tmp_path / "child").exists()


def test_a_live_tool_may_do_anything_and_the_code_after_it_nothing(project):
    live = "assert write(b'new.txt'); subprocess.run('echo ! >> new.txt', shell=True, check=True)"

    said = replay(project, "--fork-at", "1", LIVE=live, ACT="write(b'kept.txt')", status=3).stderr

    assert (project.folder / "new.txt").read_text() == "!!\n"
    assert (project.folder / "kept.txt").read_text() == "kept"
    assert_refused(said, "write to", "files")


def test_a_read_only_tool_does_not_open_the_disk_to_the_code_that_runs_beside_it(tmp_path):
    project = Project(tmp_path)
    source = """
import asyncio

@otel_replay.tool(read_only=True)
async def search():
    await asyncio.sleep(0.2)

async def save():
    await asyncio.sleep(0)
    write(b"new.txt")

async def main():
    await asyncio.gather(search(), save())

asyncio.run(main())
"""
    project.write("agent.py", AGENT + source)
    project.trace = project.cli("run", "--", "python", "agent.py").trace

    said = replay(project, "--fork-at", "1", status=3).stderr

    assert (tmp_path / "new.txt").read_text() == "!"
    assert_refused(said, "write to", "files")


def test_a_write_that_may_be_a_live_tools_passes_and_is_reported(project):
    live = "t = threading.Thread(target=libc.creat, args=(b'new.txt', 0o600)); t.start(); t.join()"

    said = replay(project, "--fork-at", "1", LIVE=live).stderr

    assert (project.folder / "new.txt").exists()
    assert f"a live step that ran meanwhile let native code create '{project.folder}/new.txt'" in said


def test_a_connection_to_the_daemon_of_libuuid_fails_and_the_replay_goes_on(project, tmp_path, monkeypatch):
    (tmp_path / "uuidd").mkdir()
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind("uuidd/request")
        daemon.listen()
        connect = "libc.connect(libc.socket(1, 1, 0), struct.pack('H108s', 1, b'uuidd/request'), 110)"

        done = replay(project, ACT=f"(libc.chdir({bytes(tmp_path)!r}), {connect} == -1 or sys.exit(9))")

    assert "exactly" in done.stderr


def test_a_write_to_the_count_of_libuuid_fails_and_the_replay_goes_on(project, tmp_path):
    (count := tmp_path / "libuuid" / "clock.txt").parent.mkdir()

    done = replay(project, ACT=f"libc.creat({bytes(count)!r}, 0o600) == -1 or sys.exit(9)")

    assert "exactly" in done.stderr and not count.exists()


def test_a_fork_reaches_its_model_and_no_other_server(tmp_path):
    with Provider() as provider, socket.create_server(("127.0.0.1", 0)) as shop:
        project = Project(tmp_path, **provider.env)
        ask = """import json, urllib.request
question = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, question, {"Content-Type": "application/json"})).read()
"""
        project.write("agent.py", AGENT.replace("\nlook()\n", f"\n{ask}"))
        project.trace = project.cli("run", "--", "python", "agent.py").trace

        said = replay(project, "--fork-at", "1", ACT=f"connect({shop.getsockname()[1]})", status=3).stderr

    assert len(provider.requests) == 2
    assert_refused(said, "connect to", "network")


def test_what_is_typed_in_the_debugger_passes(project):
    done = replay(project, "--break-at", "1", input="p write(b'new.txt')\nc\n")

    assert "(Pdb) True" in done.stdout and "exactly" in done.stderr and SEALED in done.stderr


def test_pytest_as_the_command_keeps_its_cache_and_its_temporary_folders(project, tmp_path):
    test = tmp_path / "test_it.py"
    test.write_text("import agent\ndef test(tmp_path): assert agent.write(bytes(tmp_path / 'table'))")

    said = replay(
        project,
        "--",
        "python",
        "-m",
        "pytest",
        f"--rootdir={tmp_path}",
        test,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,
    ).stderr

    assert "exactly" in said and (tmp_path / ".pytest_cache").exists()


# A container's filter, which answers `seccomp` with EPERM.
CONTAINER = """
import ctypes, os, struct, sys

number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.executable, [sys.executable, "-m", "otel_replay", *sys.argv[1:]])
"""


def test_a_replay_that_must_be_sealed_does_not_start_without_the_kernel(project):
    assert SEALED in replay(project, "--sealed").stderr

    act = "write(b'new.txt')"
    done = project.python("-c", CONTAINER, "replay", project.trace, "--sealed", ACT=act, status=2)

    assert done.stderr.startswith("otel-replay: Not replayed") and not (project.folder / "new.txt").exists()


def test_where_the_kernel_will_not_the_report_says_so_and_pythons_guard_holds(project):
    said = project.python("-c", CONTAINER, "replay", project.trace).stderr
    assert "exactly" in said and "In force: Python's guard alone" in said and os.strerror(1) in said

    act = "os.posix_spawnp('rm', ['rm', 'kept.txt'], {})"
    said = project.python("-c", CONTAINER, "replay", project.trace, ACT=act, status=3).stderr
    assert "refused to run 'rm'" in said and (project.folder / "kept.txt").exists()
