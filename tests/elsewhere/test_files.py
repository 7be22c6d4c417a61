"""What a run reads from files comes back on a machine that has other files, or none."""

import gzip
import json
import os
import secrets
import shutil
import subprocess
import zipfile

import pytest

import otel_replay
from support.programs import Program, Project
from support.provider import Provider

READER = """
import glob, io, mmap, os, shutil, subprocess, tempfile, traceback
from pathlib import Path
import otel_replay

DATA = Path(os.environ["DATA"])

@otel_replay.tool
def write(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)

def fails(call, *args):
    try:
        call(*args)
    except OSError as error:
        return str(error), len(traceback.extract_tb(error.__traceback__))

def listings():
    walked = [(folder, names, files) for folder, names, files in os.walk(DATA)]
    entries = [(each.name, each.is_symlink(), each.is_dir(), each.stat().st_ino) for each in os.scandir(DATA)]
    return walked, entries, glob.glob(f"{DATA}/**/*.txt", recursive=True), os.listdir(os.fsencode(DATA))

def metadata():
    status = os.stat(DATA / "a.txt")
    with open(DATA / "a.txt") as file:
        same = os.path.samestat(status, os.fstat(file.fileno()))
    return tuple(status), status.st_mtime, status.st_ctime_ns, same, os.access(DATA / "a.txt", os.X_OK)

def links():
    return os.readlink(DATA / "link"), str((DATA / "link/b.txt").resolve()), (DATA / "link/b.txt").read_text()

def errors():
    return [fails(open, DATA / name) for name in ("none", "deep", "a.txt/x")], fails(os.mkdir, DATA)

def descriptors():
    with open(DATA / "a.txt", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        with os.fdopen(os.open(DATA / "deep/b.txt", os.O_RDONLY)) as other:
            return view[:], other.read(), file.name

def polled():
    seen = []
    for text in ("", "started", "", "done"):
        text and write("status", text)
        seen.append(os.path.exists("status") and Path("status").read_text())
    return seen

def tailed():
    with open(DATA / "app.log") as file:
        file.seek(0, os.SEEK_END)
        return [write(DATA / "app.log", text, "a") or file.readline() for text in ("one\\n", "", "two\\n")]

def appended():
    with open(DATA / "history", "a") as file:
        file.write("new")
    return (DATA / "history").read_text(), os.path.getsize(DATA / "history")

def moved():
    shutil.copytree(DATA / "deep", "copy")
    os.rename(DATA / "deep", DATA / "gone")
    found = Path("copy/b.txt").read_text(), (DATA / "gone/b.txt").read_text(), (DATA / "deep").exists()
    shutil.rmtree(DATA / "gone")
    return found

def entered():
    before = os.getcwd()
    os.chdir(DATA)
    found = Path("a.txt").read_text()
    os.chdir(before)
    return found

def temporary():
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(suffix=".txt") as file:
        subprocess.run(f"echo made > {folder}/out; echo filled > {file.name}", shell=True)
        Path(folder, "own").write_text("for native code")
        with io.FileIO(f"{folder}/own") as native:
            return folder, file.name, Path(folder, "out").read_text(), open_text(file.name), native.read()

def open_text(path):
    return Path(path).read_text()

def main():
    for case in CASES:
        print(case, globals()[case]())
"""
CASES = "listings metadata links errors descriptors polled tailed appended moved entered temporary".split()  # noqa: SIM905


def elsewhere(program, folder):
    """The same program in a folder that has nothing but its source."""
    other = Program(folder, (program.folder / "agent.py").read_text())
    other.trace_id, other.project.interpreter = program.trace_id, program.project.interpreter
    return other


def stored(trace_id, store=None):
    return [found for found in otel_replay.load(trace_id, source=store).inputs if found.kind == "file"]


@pytest.fixture(scope="module")
def reads(tmp_path_factory):
    """By case, what it gave in the recording and in a replay that has none of the files."""
    folder = tmp_path_factory.mktemp("reads")
    data = Project(folder / "data")
    for name in ("a.txt", "deep/b.txt", "app.log", "history", *(f"many/{n}.txt" for n in range(20))):
        data.write(name, f"this is {name}")
    os.symlink("deep", data.folder / "link")
    program = Program(folder / "server", f"CASES = {CASES}\n{READER}")
    recorded = program.record(DATA=data.folder)
    shutil.rmtree(data.folder)
    replayed = elsewhere(program, folder / "laptop").replay(DATA=data.folder)
    assert not data.folder.exists() and sorted(os.listdir(folder / "laptop")) == ["agent.py", "driver.py"]
    return [dict(line.split(" ", 1) for line in text.splitlines()[:-1]) for text in (recorded, replayed)]


@pytest.mark.parametrize("case", CASES)
def test_a_read_comes_back_where_its_file_is_missing(reads, case):
    assert reads[0][case] == reads[1][case]


def test_what_others_change_in_mid_run_is_seen_at_that_point(reads):
    assert reads[1]["polled"] == "[False, 'started', 'started', 'done']"
    assert reads[1]["tailed"] == r"['one\n', '', 'two\n']"


def test_an_errors_traceback_has_only_the_programs_frames(reads):
    assert reads[0]["errors"].count('", 1)') == 4


def test_reads_have_short_captions_and_looks_have_none(tmp_path):
    source = """
        import os
        def main():
            with open("prompts/system.txt") as file:
                return os.path.exists("none"), os.listdir("prompts"), len(file.read())
    """
    program = Program(tmp_path, source)
    program.project.write("prompts/system.txt", "x" * 1234)
    program.record()
    captions = [found.caption for found in stored(program.trace_id) if found.caption]
    assert captions == ["read prompts/system.txt (1.2 KB)", "listed prompts (1 entry)"]


def test_a_read_that_the_tape_lacks_is_exact_only_for_an_own_file(tmp_path):
    source = """
        import sys
        from pathlib import Path
        def main():
            for path in sys.argv[2:]:
                Path(path).resolve().read_text()
    """
    program = Program(tmp_path / "project", source)
    program.record()
    (tmp_path / "data.txt").write_text("outside")
    assert program.python("driver.py", program.trace_id, "agent.py").stdout.endswith("True\n")
    done = program.python("driver.py", program.trace_id, tmp_path / "data.txt")
    assert done.stdout.endswith("False\n") and "data.txt on this machine" in done.stderr


def test_a_large_file_is_checked_by_its_fingerprint(tmp_path):
    source = f"""
        from pathlib import Path
        def main():
            return len(Path({str(tmp_path / "large")!r}).read_bytes())
    """
    program, content = Program(tmp_path / "project", source), bytearray(secrets.token_bytes(3 << 20))
    (tmp_path / "large").write_bytes(content)
    assert program.record() == program.replay()
    assert sum(len(found.content) for found in stored(program.trace_id)) < 2000
    content[len(content) // 2] ^= 1
    (tmp_path / "large").write_bytes(content)
    program.replay(exact=False)
    assert "only its fingerprint" in program.stderr


def test_no_key_file_is_stored_and_a_missing_one_reads_as_a_placeholder(tmp_path):
    secret, token = "hunter" + secrets.token_hex(3), "sk-proj-" + secrets.token_hex(24)
    plain = [".ssh/id_ed25519", ".aws/config", ".kube/config", ".netrc", "tls.pem", "run/secrets/db"]
    files = {name: secret.encode() for name in [*plain, "openai_key.txt", ".vault_pass"]} | {
        "account.json": json.dumps({"type": "service_account", "note": secret}).encode(),
        "blob": f"-----BEGIN RSA PRIVATE KEY-----\n{secret}".encode(),
        ".env": f"ANYTHING={secret}".encode(),
    }
    hidden = {"notes.gz": gzip.compress(token.encode()), "wide.txt": f"use {token}".encode("utf-16")}
    source = f"""
        import json, os
        from pathlib import Path
        def main():
            for name in {[*files]} + {[*hidden, "all.zip", "notes.txt"]} * os.path.exists("notes.txt"):
                Path(name).read_bytes()
            return list(json.loads(Path("account.json").read_text()))
    """
    program = Program(tmp_path / "server", source)
    for name, content in files.items():
        program.project.write(name, "").write_bytes(content)
    assert program.record() == elsewhere(program, tmp_path / "laptop").replay() == "['type', 'note']"

    for name, content in (hidden | {"notes.txt": f"use {token}".encode()}).items():
        (program.folder / name).write_bytes(content)
    with zipfile.ZipFile(program.folder / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("id_rsa", secret)
    assert program.record() == program.replay()
    contents = {found.name: found.content for found in stored(program.trace_id)}
    assert not {f"content {name}" for name in [*hidden, "all.zip"]} & contents.keys()
    assert not any(each.encode() in content for content in contents.values() for each in (secret, token))
    (program.folder / "notes.txt").unlink()
    program.replay(exact=False)
    assert "notes.txt is not here as it was recorded" in program.stderr


def test_two_replays_at_once_get_the_recorded_temporary_name_and_files_of_their_own(tmp_path):
    source = """
        import pathlib, select, sys, tempfile
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "note").write_text(sys.argv[1])
            print(folder, flush=True), select.select([0], [], [])
            assert pathlib.Path(folder, "note").read_text() == sys.argv[1]
    """
    (tmp_path / "tmp").mkdir()
    project = Project(tmp_path / "project", TMPDIR=tmp_path / "tmp")
    project.write("agent.py", source)
    recorded = project.cli("run", "--", "python", "agent.py", "first").stdout
    command = [project.interpreter, "-m", "otel_replay", "replay", "last", "--", "python", "agent.py"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    both = [project.start([*command, word], text=True, **pipes) for word in ("one", "other")]
    assert [each.stdout.readline() for each in both] == [recorded] * 2
    assert ["exactly" in each.communicate()[1] for each in both] == [True, True]
    assert not os.listdir(tmp_path / "tmp")


def test_a_temporary_name_that_leads_to_another_folder_makes_no_link_or_file_there(tmp_path):
    source = """
        import ctypes, os, tempfile
        descriptor, path = tempfile.mkstemp(prefix="../outside/upload-")
        print(path), os.write(descriptor, b"sent")
        assert ctypes.CDLL(None).readlink(os.fsencode(path), ctypes.create_string_buffer(1), 1) == -1
    """
    temporary, outside = (Project(tmp_path / name).folder for name in ("tmp", "outside"))
    project = Project(tmp_path / "project", TMPDIR=temporary)
    project.write("agent.py", source)
    os.unlink(project.cli("run", "--", "python", "agent.py").stdout.strip())
    assert "exactly" in project.cli("replay", "last").stderr and not os.listdir(outside)


def test_a_fork_reads_what_it_wrote_and_its_tape_is_whole(tmp_path):
    source = """
        import os, httpx
        from pathlib import Path
        request = {"model": "m", "messages": [{"role": "user", "content": Path("prompt.txt").read_text()}]}
        answer = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=request).json()
        said = answer["choices"][0]["message"]["content"]
        Path("out", said[-12:]).write_text(said)
        same = [path.read_text() == said for path in Path("out").iterdir()]
        print(Path(os.environ["DATA"]).read_text(), same)
    """
    (tmp_path / "data").write_text("facts")
    with Provider() as provider:
        project = Project(tmp_path / "project", DATA=tmp_path / "data", **provider.env)
        (
            project.write("agent.py", source),
            project.write("prompt.txt", "old"),
            (project.folder / "out").mkdir(),
        )
        assert project.cli("run", "--", "python", "agent.py").stdout == "facts [True]\n"
        shutil.rmtree(project.folder / "out"), (tmp_path / "data").unlink()
        project.write("prompt.txt", "new")
        fork = project.cli("replay", "last", "--fork-at", "1")
        assert fork.stdout == "facts [True]\n" and b"new" in provider.requests[1].body
        (project.folder / "prompt.txt").unlink()
        again = project.cli("replay", fork.trace, "--", "python", "agent.py")
        assert again.stdout == fork.stdout and "exactly" in again.stderr and len(provider.requests) == 2


def test_a_file_that_a_later_run_changed_comes_from_the_tape(tmp_path):
    project = Project(tmp_path / "project")
    project.write("notes", "first")
    source = """
        import pathlib, sys
        notes = pathlib.Path("notes")
        print(notes.read_text())
        sys.argv[1:] and notes.write_text("second")
    """
    project.write("agent.py", source)
    first = project.cli("run", "--", "python", "agent.py").trace
    project.cli("run", "--", "python", "agent.py", "write")
    done = project.cli("replay", first)
    assert done.stdout == "first\n" and "exactly" in done.stderr and "another run changed it" in done.stderr


def test_keep_files_refuses_a_folder_that_is_not_empty(tmp_path):
    project = Project(tmp_path / "project")
    project.write("agent.py", "import pathlib\nprint('started'), pathlib.Path('report').write_text('new')")
    project.cli("run", "--", "python", "agent.py")
    precious = project.write("report", "precious")
    done = project.cli("replay", "last", "--keep-files", ".", status=2)
    assert "new or empty folder" in done.stderr and not done.stdout and precious.read_text() == "precious"


def test_keep_files_replaces_nothing_that_turns_up_later_and_writes_through_no_link(tmp_path):
    kept, project = Project(tmp_path / "kept").folder, Project(tmp_path / "project")
    project.write("out/old", "")
    source = f"""
        import os, pathlib, otel_replay
        def main():
            for name in "report", "out/log":
                pathlib.Path(name).write_text("new")
        with otel_replay.record() as run:
            main()
        player = otel_replay.replay(run.trace_id, keep_files="{kept}")
        os.symlink("{tmp_path}/precious/log", "{kept}/report")
        os.symlink("{tmp_path}/precious", "{kept}/out")
        with player:
            main()
    """
    precious = Project(tmp_path / "precious").write("log", "precious")
    said = project.python(project.write("agent.py", source)).stderr
    assert "could not keep out/log" in said and "could not keep report" in said
    assert (kept / "report").is_symlink() and precious.read_text() == "precious"


@pytest.mark.parametrize("how", ["a variable", "a variable, also on replay", "the program's call"])
def test_a_run_with_files_excluded_replays_exactly_on_the_overlay(tmp_path, how):
    call = "otel_replay.instrument(exclude=['files'])" * ("call" in how)
    project = Project(tmp_path / "project")
    project.write(
        "agent.py",
        f"from pathlib import Path\nimport otel_replay\n{call}\n"
        "Path('out').write_text('written'), print(Path('out').read_text())",
    )
    variable = {"OTEL_REPLAY_EXCLUDE": "files"} if "variable" in how else {}
    project.cli("run", "--", "python", "agent.py", **variable)
    (project.folder / "out").unlink()
    done = project.cli("replay", "last", **variable if "replay" in how else {})
    assert done.stdout == "written\n" and "exactly" in done.stderr and "files written" not in done.stderr
    assert not (project.folder / "out").exists()


def test_an_excluded_instrumentor_records_no_read_and_its_replay_writes_nothing(tmp_path):
    source = """
        import os, otel_replay
        from pathlib import Path
        "REPLAYING" in os.environ or otel_replay.instrument(exclude=["files"])
        def main():
            return Path("copy").write_text(Path("agent.py").read_text())
    """
    program = Program(tmp_path / "project", source)
    recorded = program.record()
    (program.folder / "copy").unlink()
    done = program.try_replay()
    assert done.stdout.startswith(recorded) and not stored(program.trace_id)
    assert not (program.folder / "copy").exists()


def test_a_fork_reads_what_its_live_tool_has_changed(tmp_path):
    source = """
        import os, pathlib, secrets, otel_replay
        notes, stale = pathlib.Path("notes"), pathlib.Path("stale")

        @otel_replay.tool
        def work():
            os.path.exists("tidy") and stale.unlink()
            notes.write_text(text := secrets.token_hex(4))
            return text

        print(work() == notes.read_text(), stale.exists())
    """
    project = Project(tmp_path / "project")
    project.write("agent.py", source), project.write("stale", "")
    assert project.cli("run", "--", "python", "agent.py").stdout == "True True\n"
    project.write("tidy", "")
    assert project.cli("replay", "last", "--fork-at", "1", "--live", "work").stdout == "True False\n"


def test_what_the_start_up_and_its_refresher_read_comes_with_a_later_run(tmp_path):
    source = """
        import os, pathlib, threading, time, otel_replay
        otel_replay.instrument()
        limits = pathlib.Path(os.environ["DATA"], "limits")
        greeting, state = limits.with_name("greeting").read_text(), {}

        def refresh():
            while True:
                state["limit"] = limits.read_text()
                time.sleep(0.02)

        threading.Thread(target=refresh, daemon=True).start()

        @otel_replay.record()
        def handle():
            return greeting, state["limit"]
    """
    server = """
        import io, time, service
        while not service.state:
            time.sleep(0.01)
        service.handle()
        with io.FileIO(service.limits, "r+") as file:
            file.write(b"9")
        while service.state["limit"] != "9":
            time.sleep(0.01)
        time.sleep(0.1)
        service.handle()
    """
    data = Project(tmp_path / "data")
    data.write("greeting", "hello"), data.write("limits", "1")
    project = Project(tmp_path / "project", DATA=data.folder)
    project.write("service.py", source), project.write("server.py", server)
    project.python("server.py")
    shutil.rmtree(data.folder)
    assert b'"9"' in otel_replay.load("last").outcome.result
    assert "exactly" in project.cli("replay", "last", "--entry", "service:handle").stderr


def test_importing_a_module_that_the_recorded_run_went_on_to_change_is_not_exact(tmp_path):
    source = """
        import pathlib
        def main():
            import plugin
            pathlib.Path("plugin.py").write_text("VERSION = 'second'")
    """
    program = Program(tmp_path / "project", source)
    program.project.write("plugin.py", "VERSION = 1")
    program.record(), program.replay(exact=False)
    assert "imported plugin.py as it is now" in program.stderr
