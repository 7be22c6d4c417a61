"""Tapes of release 0.1.0, which hold SQL rows and parameters in other batches, still replay."""

from pathlib import Path

import pytest

from support.programs import Program


@pytest.mark.parametrize("subject", ["sqlite", "postgres", "processes"])
def test_an_earlier_tape_replays_exactly(tmp_path, subject):
    kept = Path(__file__).with_name("earlier_tapes") / subject
    agent = Program(tmp_path, (kept / "agent.py").read_text())
    agent.trace_id = str(kept / "run.tape.jsonl")
    assert agent.replay() == (kept / "output.txt").read_text().rstrip("\n")
