"""SQLite gives the same results unpatched, recording and replaying, and a replay opens no database."""

import pytest

PROGRAM = "sqlite"


@pytest.fixture(scope="module")
def cases(new_cases):
    cases = new_cases()
    cases.bare = new_cases().bare  # which needs a database of its own
    assert cases.recorded
    (cases.folder / "shop.db").unlink()
    assert cases.replayed
    return cases


def test_a_query_is_unchanged_by_recording_and_replays_exactly(cases, case):
    assert cases.replays_exactly(case, or_redacted=True) == cases.bare[case]["result"], cases.bare[case]


def test_a_replay_opens_no_database(cases):
    assert not (cases.folder / "shop.db").exists()


def test_passwords_read_or_written_are_not_on_the_tape(cases):
    tapes = cases.taped()
    assert "u49" in tapes
    assert "tulip-meadow" not in tapes
    assert "walnut-harbour" not in tapes
