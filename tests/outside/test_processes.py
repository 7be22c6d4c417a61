"""Commands give the same results unpatched, recording and replaying, and a replay runs none."""

import pytest

PROGRAM = "processes"


@pytest.fixture(scope="module")
def cases(new_cases):
    cases = new_cases()
    assert cases.bare and cases.recorded
    (cases.folder / "ran").unlink()
    assert cases.replayed
    return cases


def test_a_command_is_unchanged_by_recording_and_replays_exactly(cases, case):
    assert cases.replays_exactly(case, or_redacted=True) == cases.bare[case]["result"], cases.bare[case]


def test_a_replay_starts_no_process(cases):
    assert not (cases.folder / "ran").exists()
