"""The files that a run's own code writes are compared, with no alarm for a program that is unchanged."""

import textwrap

import pytest

import otel_replay
from support.programs import Program, Project

PRELUDE = """
import gzip, logging, mmap, os, pathlib, shutil, sqlite3, sys, tarfile, tempfile, zipfile
from pathlib import Path
import otel_replay

TEXT = os.environ.get("TEXT", "refund 30")

@otel_replay.tool
def download(path):
    Path(path).write_text("from the tool")
    return path

@otel_replay.tool
def download_anywhere():
    return download(tempfile.mkdtemp(prefix="job-") + "/page.html")

@otel_replay.tool
def sign(path):
    with open(path, "a") as file:
        file.write("signed")

@otel_replay.tool
def unpack(folder):
    os.mkdir(folder)
    download(f"{folder}/a")
    download(f"{folder}.txt")

@otel_replay.tool
def refresh(path):
    os.remove(path)
    download(path)
"""

# Each changes files under its own name. Those that use TEXT must be found out when that changes.
WAYS = {
    "whole": "Path('whole').write_text(TEXT)",
    "exclusive": "with open('exclusive', 'x') as file: file.write(TEXT)",
    "old_appended": "with open('old_appended', 'a') as file: file.write(TEXT)",
    "header": """
        if not os.path.exists('header'): Path('header').write_text('header')
        with open('header', 'a') as file: file.write(TEXT)""",
    "unflushed": "global kept; kept = open('unflushed', 'w'); kept.write(TEXT)",
    "descriptor": """
        fd = os.open('descriptor', os.O_WRONLY | os.O_CREAT); os.write(fd, TEXT.encode()); os.close(fd)""",
    "old_updated": "with open('old_updated', 'r+') as file: file.write(TEXT)",
    "atomic": """
        with tempfile.NamedTemporaryFile('w', dir='.', delete=False) as file: file.write(TEXT)
        os.replace(file.name, 'atomic')""",
    "renamed_open": """
        with os.fdopen((made := tempfile.mkstemp())[0], 'w') as file:
            shutil.move(made[1], 'renamed_open'); file.write(TEXT)""",
    "staged/a": "at = tempfile.mkdtemp(); Path(at, 'a').write_text(TEXT); os.rename(at, 'staged')",
    "made/a": "os.mkdir('made'); Path('made/a').write_text(TEXT)",
    "copied": "Path('source').write_text(TEXT); shutil.copy('source', 'copied'); os.remove('source')",
    "signed": "Path('signed').write_text(TEXT); sign('signed')",
    "downloaded": "with open(download('downloaded'), 'a') as file: file.write(TEXT)",
    "packed.gz": "with gzip.GzipFile('packed.gz', 'w', mtime=os.getpid()) as file: file.write(TEXT.encode())",
    "packed.zip": """
        with zipfile.ZipFile('packed.zip', 'w') as file:
            file.writestr(zipfile.ZipInfo('a', (2000 + os.getpid() % 50, 1, 1, 0, 0, 0)), TEXT)""",
    "packed.tgz": """
        Path('member').write_text(TEXT); os.utime('member', (os.getpid(),) * 2)
        with tarfile.open('packed.tgz', 'w:gz') as file: file.add('member')
        os.remove('member')""",
    "huge": "Path('huge').write_text(TEXT + ' ' * 9_000_000)",
    "$TMPDIR/fixed": "Path(tempfile.gettempdir(), 'fixed').write_text(TEXT)",
    "~/at_home": "(Path.home() / 'at_home').write_text(TEXT)",
    "old_deleted": "os.remove('old_deleted')",
    "old_deleted_if_there": "if os.path.exists('old_deleted_if_there'): os.remove('old_deleted_if_there')",
    "old_folder": "shutil.rmtree('old_folder')",
    "old_moved": "os.rename('old_moved', 'moved')",
    "old_read_first": "at = Path('old_read_first'); at.read_text(); at.unlink(); at.touch()",
    "cleared_first": "Path('cleared_first').unlink(missing_ok=True); download('cleared_first')",
    "rebuilt": "shutil.rmtree('rebuilt', ignore_errors=True); os.mkdir('rebuilt'); download('rebuilt/a')",
    "cleaned_up": "for _ in range(2): os.remove(download('cleaned_up'))",
    "a tool's temporary file": "os.remove(download_anywhere())",
    "tmp_results.json": "Path('tmp_results.json').write_text(TEXT)",
    "mapped": """
        with open('mapped', 'w+b') as file: file.truncate(9); mapped = mmap.mmap(file.fileno(), 9)
        mapped[:] = TEXT.encode()""",
    "run1/a": """
        free = next(name for name in ('run1', 'run2') if not os.path.exists(name))
        os.makedirs(f'{free}/empty'); Path(free, 'a').write_text(TEXT)""",
    "fetched_once": "if not os.path.exists('fetched_once'): download('fetched_once')",
    "old_refreshed": "Path('old_refreshed').read_text(); refresh('old_refreshed')",
    "touched.db": """
        Path('touched.db').touch()
        db = sqlite3.connect('touched.db'); db.execute('create table if not exists t (a)'); db.close()""",
    "sealed/a": "os.mkdir('sealed'); Path('sealed/a').write_text(TEXT); os.chmod('sealed', 0o555)",
    "an imported archive": """
        at = tempfile.mkdtemp(dir='.') + '/a.zip'
        with zipfile.ZipFile(at, 'w') as file: file.writestr('a.py', '')
        sys.path.append(at); import a""",
    "linked": "os.symlink('whole', 'linked')",
    "a log": "logging.basicConfig(filename='agent.log', format='%(created)f'); logging.error('')",
    "a stream's log": """
        with open('stream.log', 'w') as file:
            logger = logging.Logger('own'); logger.addHandler(logging.StreamHandler(file))
            logger.error(os.getpid())""",
    "temporary": "Path(tempfile.mkdtemp(), 'a').write_text(str(os.getpid()))",
    "a library's cache": "import library; library.save('.cache', os.getpid())",
    "saved": "import library; library.save('saved', TEXT)",
}
LIBRARY = "def save(path, value):\n    with open(path, 'w') as file: file.write(str(value))"


def lay_out(program):
    for name in [name for name in WAYS if name.startswith("old_")]:
        program.project.write(name + "/a" * ("folder" in name), "old")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    bodies = (textwrap.indent(textwrap.dedent(code), "    ") for code in WAYS.values())
    program = Program(tmp_path_factory.mktemp("files"), PRELUDE + "def main():\n" + "\n".join(bodies))
    program.project.write("site-packages/library.py", LIBRARY)
    elsewhere = tmp_path_factory.mktemp
    program.project.settings |= {
        "TMPDIR": elsewhere("tmp"),
        "HOME": elsewhere("home"),
        "OTEL_REPLAY_STORE": elsewhere("store"),
        "PYTHONPATH": f"{program.folder / 'site-packages'}:{program.project.environ()['PYTHONPATH']}",
    }
    lay_out(program)
    program.record()
    return program


def outputs(program):
    tape = otel_replay.load(program.trace_id, source=program.project.environ()["OTEL_REPLAY_STORE"])
    return {output.name: output for output in tape.outputs if output.kind == "file"}


def test_the_tape_says_what_became_of_each_file_and_holds_no_content(recorded):
    found = outputs(recorded)
    assert found["whole"].content.startswith("9 bytes, digest ") and found["whole"].site.startswith(
        "agent.py:"
    )
    assert found["old_appended"].content == f"added {found['whole'].content}"
    assert [found[name].content for name in ("old_deleted", "moved")] == ["deleted", "moved from old_moved"]
    assert not found.keys() & {"agent.log", "stream.log", ".cache", "source"}
    assert "refund" not in repr(found)


def test_it_replays_exactly_on_the_disk_that_the_recording_left(recorded):
    assert recorded.replay() == "None"


def test_it_replays_exactly_in_a_fresh_checkout(recorded, tmp_path):
    fresh = Program(tmp_path / "checkout", (recorded.folder / "agent.py").read_text())
    fresh.trace_id, fresh.project.settings = recorded.trace_id, recorded.project.settings
    lay_out(fresh)
    assert fresh.replay(HOME=tmp_path, TMPDIR=tmp_path.parent) == "None"


def test_each_file_with_another_content_is_named(recorded):
    recorded.project.write("check.py", CHECK)
    named = recorded.project.python("check.py", recorded.trace_id, TEXT="refund 31").stdout.split()
    assert sorted(named) == sorted(name for name, code in WAYS.items() if "TEXT" in code)


CHECK = """
    import sys, agent, otel_replay
    with otel_replay.replay(sys.argv[1]) as run:
        agent.main()
    print(*(clause.split()[2] for clause in run.report.inexact))
"""


def test_a_file_that_only_one_of_the_runs_changes_is_named(tmp_path):
    program = Program(tmp_path, "import os\ndef main(): open('a', 'w').close(); os.remove('old')")
    program.project.write("old", "")
    program.record()
    program.project.write("old", "")
    program.write("def main(): open('b', 'w').close()")
    program.replay(exact=False)
    assert all(f"the file {name} differs" in program.stderr for name in ("a", "b", "old"))


def test_what_the_recording_created_appears_where_it_was_made(tmp_path):
    source = """
import subprocess

def main():
    seen = [sorted({"own", "unpacked", "unpacked.txt"} & set(os.listdir()))]
    os.mkdir("own")
    subprocess.run(["touch", "own/by_command"])
    seen += [os.listdir("own"), os.path.exists("unpacked")]
    unpack("unpacked")
    Path(download_anywhere()).write_text(str(os.getpid()))
    return seen, Path("unpacked/a").read_text(), Path("unpacked.txt").read_text()
"""
    program = Program(tmp_path, PRELUDE + source)
    program.project.settings["TMPDIR"] = tmp_path
    expected = repr(([[], ["by_command"], False], "from the tool", "from the tool"))
    assert program.record() == program.replay() == expected


def test_a_folder_that_only_the_first_run_of_a_process_makes_can_be_written_in(tmp_path):
    project = Project(tmp_path)
    project.write(
        "agent.py",
        """
        import functools, os, otel_replay

        prepare = functools.cache(os.makedirs)
        def main():
            prepare("out/reports")
            open("out/reports/a", "w").close()

        with otel_replay.record() as run:
            main()
        with otel_replay.replay(run.trace_id) as player:
            main()
        print(player.report.exact)
        """,
    )
    assert project.python("agent.py").stdout.split() == ["True"]


def test_requests_that_append_to_one_file_at_once_each_replay_exactly(tmp_path):
    project = Project(tmp_path)
    project.write(
        "server.py",
        """
        import threading, otel_replay

        def handle(text, meet):
            with open("audit.jsonl", "a") as file:
                for _ in range(2):
                    print(text, file=file, flush=True)
                    meet()

        def serve(text):
            with otel_replay.record() as run:
                handle(text, barrier.wait)
            traces[text] = run.trace_id

        traces, barrier = {}, threading.Barrier(2)
        threads = [threading.Thread(target=serve, args=[text]) for text in ("first", "second")]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        for text in ("first", "second"):
            with otel_replay.replay(traces["first"]) as run:
                handle(text, int)
            print(any("audit.jsonl" in clause for clause in run.report.inexact))
        """,
    )
    assert project.python("server.py").stdout.split() == ["False", "True"]


def test_a_thousand_files_make_a_short_list_that_still_shows_a_change(tmp_path):
    source = """
        import os, pathlib
        def main():
            for number in range(1000):
                pathlib.Path(f"{number:04}").write_text(os.environ.get(f"TEXT_{number}", ""))
    """
    program = Program(tmp_path, source)
    program.record()
    assert len(outputs(program)) == 201
    program.replay()
    program.replay(exact=False, TEXT_999="other")


def test_measuring_an_open_file_keeps_the_programs_lock_on_it(tmp_path):
    project = Project(tmp_path)
    project.write(
        "agent.py",
        """
        import fcntl, subprocess, sys, otel_replay

        with otel_replay.record():
            files = [open("buffered", "w"), open("raw", "wb", 0)]
            for file in files:
                fcntl.lockf(file, fcntl.LOCK_EX)
        for file in files:
            take = f"import fcntl; fcntl.lockf(open({file.name!r}, 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
            print(subprocess.run([sys.executable, "-c", take], stderr=subprocess.DEVNULL).returncode)
        """,
    )
    assert project.python("agent.py").stdout.split() == ["1", "1"]


def test_open_looks_and_can_be_mocked_as_before(tmp_path):
    source = """
        import builtins, inspect, io, os, pickle
        from unittest import mock

        def main():
            with mock.patch("builtins.open", mock.mock_open(read_data="mocked")):
                open("nowhere/a", "w").write(text := open("nowhere/a").read())
            with mock.patch("os.remove", autospec=True), open("a", "a") as file:
                os.remove("nowhere")
            same = builtins.open is io.open is pickle.loads(pickle.dumps(open))
            looks = inspect.isbuiltin(open), repr(open), str(inspect.signature(open))
            same = same and os.rename in os.supports_dir_fd
            return text, same, looks, type(file), vars(file), type(file.buffer.raw), vars(file.buffer.raw)
    """
    program = Program(tmp_path, source)
    bare = program.project.python("-c", "import agent; print(repr(agent.main()))").stdout.strip()
    assert program.record() == program.replay() == bare


@pytest.mark.full
def test_pyfakefs_works_in_a_run(tmp_path):
    source = """
        import os, pathlib
        from os import remove
        from pyfakefs.fake_filesystem_unittest import Patcher

        def main():
            with Patcher():
                os.makedirs("/fake/folder")
                pathlib.Path("/fake/folder/a").write_text("a")
                with open("/fake/folder/b", "w") as file:
                    file.write("b")
                remove("/fake/folder/a")
                inside = os.listdir("/fake/folder")
            pathlib.Path("real").write_text("real")
            return inside, os.path.exists("/fake")
    """
    program = Program(tmp_path, source, "files")
    assert program.record() == program.replay() == "(['b'], False)"
    assert list(outputs(program)) == ["real"]
