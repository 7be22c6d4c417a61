from pathlib import Path

from support.programs import Program

FORMAT_1 = Path(__file__).with_name("format1")


def test_a_tape_of_format_1_still_replays(tmp_path):
    agent = Program(tmp_path, (FORMAT_1 / "agent.py").read_text())
    agent.trace_id = str(FORMAT_1 / "run.tape.jsonl")
    assert agent.replay() == (FORMAT_1 / "output.txt").read_text().rstrip("\n")
