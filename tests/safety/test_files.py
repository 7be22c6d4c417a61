"""A replay's writes go to an overlay: the replay sees them, and the disk stays as it was."""

import bz2
import gzip
import lzma
import os
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from support.programs import Program, Project

# Replays an empty run around the code that follows it, so that nothing is known of what that will do.
EMPTY = """
import otel_replay
with otel_replay.record() as run:
    pass
def replay(**options):
    player = otel_replay.replay(run.trace_id, **options)
    player.quiet = True
    return player
"""


def snapshot(folder):
    """All that can be told of the files in a folder, but for when they were last read."""
    return {
        str(path.relative_to(folder)): (
            (status := path.lstat()).st_mode,
            status.st_mtime_ns,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts
    }


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tmp").mkdir()
    made = Project(tmp_path, TMPDIR=tmp_path / "tmp", OTEL_REPLAY_STORE=tmp_path / "store")
    for name in ("data/old.txt", "data/deep/inner.txt", "tmp/there-before"):
        made.write(name, "kept\n")
    return made


def run(project, code, **options):
    """What `code` prints, after EMPTY. The data and the temporary folder must stay as they are."""
    project.write("agent.py", EMPTY + textwrap.dedent(code))
    before = [snapshot(project.folder / name) for name in ("data", "tmp")]
    done = project.python("-W", "error", "agent.py", **options)
    assert [snapshot(project.folder / name) for name in ("data", "tmp")] == before
    assert done.stderr == ""
    return done.stdout.splitlines()


def test_calls_chosen_by_chance_end_as_they_do_on_a_real_disk_and_leave_it_alone(project):
    assert project.python(Path(__file__).with_name("file_calls.py")).stdout == "40 programs agree\n"


def test_a_program_that_rewrites_its_report_replays_exactly(project):
    project.write("agent.py", "import pathlib; pathlib.Path('data/old.txt').write_text('report')")
    project.cli("run", "--", "python", "agent.py")
    project.write("data/old.txt", "edited since")

    assert "exactly" in project.cli("replay", "last").stderr
    assert (project.folder / "data/old.txt").read_text() == "edited since"

    said = project.cli("replay", "last", "--allow", "files", status=None).stderr
    assert "not exact" in said and "--allow files let it write to" in said
    assert (project.folder / "data/old.txt").read_text() == "report"


def test_names_that_were_bound_before_the_replay_reach_the_overlay(project):
    project.write("early.py", "from os import remove, stat\nfrom io import open\nimport bz2, tarfile")
    code = """
        with replay():
            early.remove("data/old.txt")
            early.bz2.open("data/a.bz2", "w").close()
            with early.tarfile.open("data/a.tar", "w") as archive:
                archive.add("data/a.bz2")
            with early.open("data/new", "w") as file:
                print(file.name, type(file).__name__, early.stat("data/a.tar").st_size)
    """
    project.write("sitecustomize.py", "import early")
    path = f"{project.folder}:{project.environ()['PYTHONPATH']}"
    assert run(project, "import early" + textwrap.dedent(code), PYTHONPATH=path) == [
        "data/new TextIOWrapper 10240"
    ]


def test_new_temporary_files_are_real_and_old_ones_are_left_alone(project):
    code = """
        import io, os, tempfile
        with replay():
            os.remove(os.path.join(tempfile.gettempdir(), "there-before"))
            with tempfile.TemporaryDirectory() as folder, io.FileIO(f"{folder}/native", "w") as file:
                file.write(b"by native code")
                os.replace(file.name, "data/old.txt")
            with tempfile.TemporaryFile() as unnamed, tempfile.NamedTemporaryFile(dir="data") as named:
                unnamed.write(b"x"), named.write(b"x")
            with open("data/old.txt") as file:
                print(tempfile.gettempdir(), file.read())
    """
    assert run(project, code) == [f"{project.folder / 'tmp'} by native code"]


def test_a_large_file_that_is_appended_to_can_still_be_read_whole(project):
    (project.folder / "data/big.log").write_bytes(b"0123456789" * 300_000)
    code = """
        import os, pathlib
        with replay():
            with open("data/big.log", "a") as file:
                file.write("end")
            print(os.path.getsize("data/big.log"))
            print(pathlib.Path("data/big.log").read_bytes() == b"0123456789" * 300_000 + b"end")
    """
    assert run(project, code) == ["3000003", "True"]


def test_logs_their_rotation_and_an_imports_cache_go_to_the_overlay(project):
    project.write("site-packages/warms.py", "import pathlib; pathlib.Path('data/old.txt').write_text('warm')")
    code = """
        import logging.handlers, os, sys
        sys.path.append(os.path.abspath("site-packages"))
        with replay() as player:
            import warms
            logging.root.addHandler(logging.handlers.RotatingFileHandler("data/old.txt", "a", 5, 3))
            logging.error("one"), logging.error("two")
        print(player.report.exact)
    """
    assert run(project, code) == ["True"]


OLDER = {
    "a handler": "logging.basicConfig(filename='out', format='%(message)s'); write = logging.error",
    "a rotating handler": "logging.root.addHandler(Rotating('out', 'a', 22, 1)); write = logging.error",
    "a file": "file = open('out', 'w'); write = lambda text: print(text, file=file)",
    "a file to update": "file = open('out', 'w+'); write = lambda text: print(text, file=file, flush=True)",
    "a csv writer": "file = open('out', 'a'); rows = csv.writer(file); write = lambda x: rows.writerow([x])",
    "a descriptor's file": "file = open(os.open('out', os.O_WRONLY | os.O_CREAT), 'wb', 0)\n"
    "write = lambda text: file.write(f'{text} '.encode())",
}


@pytest.mark.parametrize("opening", OLDER.values(), ids=OLDER)
def test_what_was_open_before_a_block_gets_only_the_real_writes(project, opening):
    project.write(
        "agent.py",
        f"import csv, logging, os\nfrom logging.handlers import RotatingFileHandler as Rotating\n"
        f"{opening}\n{EMPTY}"
        "write('before')\n"
        "for _ in range(2):\n"
        "    with replay():\n"
        "        write('replayed'), write('replayed again')\n"
        "    write('after')\n",
    )
    project.python("agent.py")
    assert [path.name for path in project.folder.glob("out*")] == ["out"]
    assert (project.folder / "out").read_text().split() == ["before", "after", "after"]


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_file_that_was_open_before_a_block_gets_only_the_real_writes(project, module):
    project.write(
        "agent.py",
        f"from {module.__name__} import open\n{EMPTY}"
        "for _ in range(2):\n"
        "    file = open('out', 'at')\n"
        "    file.write('before ')\n"
        "    with replay():\n"
        "        file.write('flushed '), file.flush(), file.write('replayed ')\n"
        "    file.write('after ')\n"
        "    with replay():\n"
        "        file.write('replayed '), file.close()\n",
    )
    project.python("agent.py")
    assert module.decompress((project.folder / "out").read_bytes()) == b"before after " * 2


def test_an_older_memory_map_or_archive_is_not_changed(project):
    source = """
        import numpy, zipfile
        old, archive = numpy.memmap("counts", "u1", "w+", shape=2), zipfile.ZipFile("a.zip", "w")
        for change in ("old[0] += 1", "old += 1", "old[1:].fill(1)", "archive.writestr('a', '')"):
            try:
                with replay():
                    exec(change)
            except otel_replay.Refused:
                print("refused")
        with replay():
            own, private = numpy.memmap("counts", "u1", "r+"), numpy.memmap("counts", "u1", "c")
            own += 1
            private[0] = (old + 1)[0]
            print(own.sum())
        archive.close()
        print(old.sum(), len(zipfile.ZipFile("a.zip").namelist()))
    """
    project.write("agent.py", EMPTY + textwrap.dedent(source))
    assert project.python("agent.py").stdout.split() == ["refused"] * 4 + ["2", "0", "0"]


@pytest.mark.full
def test_pandas_writes_parquet_to_the_overlay_where_native_readers_find_it(tmp_path):
    source = """
        import os, pandas, polars, pyarrow, pyarrow.csv

        def main():
            frame = pandas.DataFrame({"a": [int(os.environ.get("A", 1))]})
            frame.to_parquet("out.parquet"), frame.to_csv("out.csv.gz", index=False)
            with pyarrow.OSFile("out.parquet") as file:
                assert type(file) is pyarrow.lib.OSFile and isinstance(file, pyarrow.OSFile)
                assert file.read(4) == b"PAR1"
            tables = pandas.read_parquet("out.parquet"), polars.read_parquet("out.parquet")
            return [int(table["a"][0]) for table in (*tables, pyarrow.csv.read_csv("out.csv.gz"))]
    """
    program = Program(tmp_path, source, "unrecorded")
    assert program.record() == "[1, 1, 1]"
    program.project.write("out.parquet", "newer")
    assert program.replay() == "[1, 1, 1]"
    assert program.replay(exact=False, A=2) == "[2, 2, 2]"
    assert "the file out.parquet differs" in program.stderr
    assert (program.folder / "out.parquet").read_text() == "newer"


def test_a_log_that_a_replay_opened_is_real_afterwards(project):
    code = """
        import logging
        with replay():
            logging.basicConfig(filename="agent.log", filemode="w", format="%(message)s")
            logging.error("replayed")
        logging.error("live")
    """
    project.write("agent.log", "evidence\n")
    run(project, code)
    assert (project.folder / "agent.log").read_text() == "evidence\nlive\n"


AROUND = {
    "FileIO": ("io.FileIO('data/old.txt', 'w')", "write to"),
    "a new file": ("io.FileIO('data/new', 'x')", "create"),
    "the temporary folder": ("posix.unlink('tmp/there-before')", "delete"),
    "a descriptor": ("os.fchmod(os.open('data/old.txt', os.O_RDONLY), 0)", "change"),
}


@pytest.mark.parametrize(("call", "verb"), AROUND.values(), ids=AROUND)
def test_a_write_that_goes_around_the_overlay_is_refused(project, call, verb):
    code = f"""
        import io, os, posix
        otel_replay.instrument()
        try:
            with replay():
                {call}
        except otel_replay.ReplayError as error:
            print(error)
    """
    said = run(project, code)
    assert said[0].startswith(f"Replay refused to {verb} ") and "agent.py:" in said[0]
    assert "--allow files" in said[-1] and "for real" in said[-1]


def test_sqlite_without_its_instrumentor_works_on_copies(project):
    with closing(sqlite3.connect(project.folder / "data/shop.db")) as shop:
        shop.executescript("create table t (a); insert into t values (1)")
    code = """
        import contextlib, sqlite3
        otel_replay.instrument(exclude=["sqlite3"])
        with replay():
            for name in ("data/shop.db", "data/new.db", *(f"file:data/new.db?mode=r{x}" for x in "wo")):
                with contextlib.closing(sqlite3.connect(name, uri=True)) as db:
                    if "=ro" not in name:
                        db.executescript("create table if not exists t (a); insert into t values (2)")
                    print(db.execute("select sum(a) from t").fetchone()[0])
    """
    assert run(project, code) == ["3", "2", "4", "4"]


def test_a_module_that_the_replay_has_written_can_be_imported(project):
    code = """
        import importlib, os, pathlib, sys
        sys.dont_write_bytecode = True
        with replay():
            os.mkdir("data/made")
            pathlib.Path("data/made/plugin.py").write_text("answer = 42")
            sys.path.append("data/made")
            print(importlib.import_module("plugin").answer)
    """
    assert run(project, code) == ["42"]


TOOLS = """
    import os, pathlib, sys, otel_replay

    @otel_replay.tool
    def publish(version):
        pathlib.Path("out/copy.txt").write_text(pathlib.Path("out/draft.txt").read_text() + version)
        os.replace("out/draft.txt", "final.txt")

    os.makedirs("out", exist_ok=True)
    pathlib.Path("out/draft.txt").write_text(f"draft {sys.argv[1]}")
    pathlib.Path("own.txt").write_text(sys.argv[1])
    publish(sys.argv[1])
    print(pathlib.Path("out/copy.txt").read_text(), os.listdir("out"))
"""


def test_a_live_tool_reads_what_the_replay_wrote_and_writes_for_real(project):
    project.write("agent.py", TOOLS)
    project.cli("run", "--", "python", "agent.py", "1")
    project.sh("rm -r out")

    done = project.cli(
        "replay", "last", "--match", "loose", "--live", "publish", "--", "python", "agent.py", "2"
    )

    assert done.stdout == "draft 22 ['copy.txt']\n"
    found = {name: (project.folder / name).read_text() for name in ("out/copy.txt", "final.txt", "own.txt")}
    assert found == {"out/copy.txt": "draft 22", "final.txt": "draft 2", "own.txt": "1"}


def test_a_tool_that_is_stepped_into_writes_to_the_overlay(project):
    project.write("agent.py", TOOLS)
    project.cli("run", "--", "python", "agent.py", "1")
    project.sh("rm -r out final.txt")

    done = project.cli("replay", "last", "--step-into", "publish")

    assert done.stdout == "draft 11 ['copy.txt']\n" and "exactly" in done.stderr
    assert not (project.folder / "out").exists() and not (project.folder / "final.txt").exists()


@pytest.mark.parametrize("holder", ["keeper", "sys.keeper"], ids=["a global", "once modules are emptied"])
def test_exit_handlers_and_finalisers_write_when_recorded_and_not_in_a_replay(project, holder):
    project.write(
        "agent.py",
        f"""
        import atexit, os, pathlib, sys

        class Keeper:
            def __del__(self, open=open, rename=os.rename, write=os.write):
                with open("data/old.txt", "ab") as file:
                    file.write(b" finalised")
                rename("data/old.txt", "data/moved")
                with open("data/moved", "rb") as file:
                    write(2, file.read())

        {holder} = Keeper()
        atexit.register(pathlib.Path("data/old.txt").write_text, "handled")
        """,
    )
    assert "handled finalised" in project.cli("run", "--", "python", "agent.py").stderr
    before = snapshot(project.folder / "data")

    said = project.cli("replay", "last").stderr

    assert "handled finalised" in said or holder == "sys.keeper"
    assert snapshot(project.folder / "data") == before


def test_a_test_runners_own_files_are_real(project):
    project.write(
        "test_agent.py",
        EMPTY + "def test_it(cache):\n    with replay():\n        cache.set('agent/key', 'real')\n",
    )
    project.python("-m", "pytest", "-p", "no:asyncio", "test_agent.py")
    assert (project.folder / ".pytest_cache/v/agent/key").read_text() == '"real"'


@pytest.mark.full
def test_aiofiles_loguru_and_filelock_replay_exactly_and_touch_nothing(tmp_path):
    source = """
        import aiofiles, aiofiles.os, filelock
        from loguru import logger

        logger.remove()
        logger.add("older/early.log", delay=True)

        async def main():
            logger.add("data/agent.log", rotation=50, retention=2, compression="gz")
            for number in range(5):
                logger.info("line {}", number)
            with filelock.FileLock("data/agent.lock"):
                async with aiofiles.open("data/draft", "w") as file:
                    await file.write("report")
                await aiofiles.os.replace("data/draft", "data/report")
            return (await aiofiles.os.stat("data/report")).st_size
    """
    program = Program(tmp_path, source, "files")
    assert program.record() == "6"
    before = snapshot(tmp_path / "data"), snapshot(tmp_path / "older")
    assert program.replay() == "6"
    program.write(source.replace('write("report")', 'write("rePORT")'))
    program.replay(exact=False)
    assert "the file data/report differs" in program.stderr
    assert (snapshot(tmp_path / "data"), snapshot(tmp_path / "older")) == before
