"""A fault while the files that a run writes are being followed changes nothing."""

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import gzip, os, pathlib, shutil, tempfile
import otel_replay
from support.injection import check

@otel_replay.tool
def sign(path):
    with open(path, "a") as file:
        file.write("signed")

@otel_replay.tool
def tidy():
    os.rename("work/new", "work/tidy")

def scenario():
    shutil.rmtree("work", ignore_errors=True)
    os.mkdir("work")
    pathlib.Path("work/old").write_text("old")
    with otel_replay.record():
        os.chdir(".")
        os.mkdir("work/made")
        for _ in range(2):
            with open("work/added", "a") as file:
                file.write("once")
        with tempfile.NamedTemporaryFile("w", dir="work", delete=False) as file:
            file.write("whole")
        os.replace(file.name, "work/report")
        sign("work/report"), sign("work/new"), tidy(), sign("work/new")
        with gzip.open("work/packed", "wt") as file:
            file.write("packed")
        os.symlink("report", "work/link"), os.truncate("work/old", 1), os.rename("work/old", "work/moved")
        pathlib.Path("work/missing").unlink(missing_ok=True), os.rmdir("work/made")
        found = [sorted(os.listdir("work")), os.readlink("work/link"), os.access("work", os.W_OK)]
        with os.scandir("work") as entries:
            found += sorted(entry.stat().st_size for entry in entries if entry.name in ("added", "moved"))
        with open("work/new") as file, open("work/tidy", "r+") as both, open(__file__) as own:
            found += file.read(), sign("work/new"), file.read(), both.read(), own.readline()
        found += os.path.exists("work/missing"), gzip.open("work/packed").close()
        kept = open("work/open", "w")
        kept.write("unflushed")
    kept.close()
    texts = {path.name: path.read_text() for path in pathlib.Path("work").iterdir() if path.name != "packed"}
    return found, sorted(texts.items()), gzip.decompress(pathlib.Path("work/packed").read_bytes())

# Each of these says in one line whether a call writes, and is part of the replaced function itself.
carriers = [f"{name}._writes" for name in ("Open", "OpenDescriptor", "ChangeFolder")]
carriers.append("BuiltIn._followed")  # it only passes the call on to the next `fail_open`
check(scenario, only="otel_replay._instrumentors.files", carriers=carriers)
"""


def test_no_fault_changes_a_file(tmp_path):
    found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py"))
    assert "('added', 'onceonce')" in found["expected"] and "('report', 'wholesigned')" in found["expected"]
    assert {"Ledger.moved", "_Watcher._added", "describe"} <= {
        name.partition(":")[2] for name in found["broken"]
    }
