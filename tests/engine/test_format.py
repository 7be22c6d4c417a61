from pathlib import Path

import pytest

from support.programs import Program, Project


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_tape_of_each_format_still_replays(tmp_path, version):
    kept = Path(__file__).with_name(f"format{version}")
    agent = Program(tmp_path, (kept / "agent.py").read_text())
    agent.trace_id = str(kept / "run.tape.jsonl")
    assert agent.replay() == (kept / "output.txt").read_text().rstrip("\n")


def test_a_stored_tape_with_a_start_up_files_variables_and_a_cache_hit_still_replays(tmp_path):
    kept = Path(__file__).with_name("format3")
    project = Project(tmp_path)
    project.write("agent.py", (kept / "agent.py").read_text())
    done = project.cli("replay", kept / "run.tape.jsonl", "--entry", "agent:main")
    assert done.stdout == (kept / "output.txt").read_text() and "exactly" in done.stderr
