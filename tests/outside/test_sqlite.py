"""SQLite gives the same results unpatched, recording and replaying, and a replay opens no database."""

import pytest

PROGRAM = "sqlite"


@pytest.fixture(scope="module")
def outcomes(workshop):
    shop = workshop()
    bare, recorded = workshop().cases(PROGRAM, "bare"), shop.cases(PROGRAM, "record")
    (shop.folder / "shop.db").unlink()
    return shop, bare, recorded, shop.cases(PROGRAM, "replay")


def test_a_query_is_unchanged_by_recording_and_replays_exactly(outcomes, case):
    _, bare, recorded, replayed = outcomes
    assert recorded[case] == bare[case], recorded[case]
    assert replayed[case] == bare[case], replayed[case]


def test_a_replay_opens_no_database(outcomes):
    assert not (outcomes[0].folder / "shop.db").exists()


def test_passwords_read_or_written_are_not_on_the_tape(outcomes):
    tapes = outcomes[0].tapes()
    assert "u49" in tapes
    assert "tulip-meadow" not in tapes
    assert "walnut-harbour" not in tapes
