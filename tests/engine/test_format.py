from pathlib import Path

import pytest

from support.programs import Program


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_tape_of_each_format_still_replays(tmp_path, version):
    kept = Path(__file__).with_name(f"format{version}")
    agent = Program(tmp_path, (kept / "agent.py").read_text())
    agent.trace_id = str(kept / "run.tape.jsonl")
    assert agent.replay() == (kept / "output.txt").read_text().rstrip("\n")
