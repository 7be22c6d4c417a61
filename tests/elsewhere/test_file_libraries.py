"""Libraries that read files for the program: from a cache, on a thread, or in native code."""

import shutil

import pytest

from support.programs import Program, Project

pytestmark = pytest.mark.full

TEMPLATES = """
import sys, jinja2, otel_replay

templates = jinja2.Environment(loader=jinja2.FileSystemLoader("prompts"))
render = lambda: templates.get_template("system.j2").render(name="Ada")
for trace in sys.argv[1:] or ["", ""]:
    with otel_replay.replay(trace) if trace else otel_replay.record() as run:
        render(), render()
    print(run.report.exact if trace else run.trace_id)
"""


def test_a_cached_template_replays_from_warm_to_cold_and_back(tmp_path):
    server, laptop = Project(tmp_path / "server", "web"), Project(tmp_path / "laptop", "web")
    laptop.write("later", "so that the template has another time here")
    for project in server, laptop:
        project.write("agent.py", TEMPLATES)
        project.write("prompts/system.j2", "Hello {{ name }}")
    cold, warm = server.python("agent.py").stdout.split()
    assert laptop.python("agent.py", warm, cold, cold, warm).stdout.split() == ["True"] * 4


def test_aiofiles_reads_from_the_tape(tmp_path):
    source = """
        import aiofiles, aiofiles.os
        async def main():
            async with aiofiles.open("data/a") as file:
                return await file.read(), await aiofiles.os.listdir("data"), await aiofiles.os.stat("data/a")
    """
    program = Program(tmp_path, source, "files")
    program.project.write("data/a", "text")
    recorded = program.record()
    shutil.rmtree(tmp_path / "data")
    assert program.replay() == recorded


def test_pandas_and_pyarrow_read_from_the_tape(tmp_path):
    source = """
        import pandas, pyarrow.csv
        def main():
            tables = pandas.read_csv("data/a.csv"), pandas.read_parquet("data/a.parquet")
            return [table.to_dict() for table in tables], pyarrow.csv.read_csv("data/a.csv").to_pydict()
    """
    program = Program(tmp_path, source, "unrecorded")
    program.project.write("data/a.csv", "a,b\n1,2\n")
    program.project.python("-c", "import pandas; pandas.read_csv('data/a.csv').to_parquet('data/a.parquet')")
    recorded = program.record()
    shutil.rmtree(tmp_path / "data")
    assert program.replay() == recorded
