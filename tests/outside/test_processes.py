"""Commands give the same results unpatched, recording and replaying, and a replay runs none."""

import pytest

PROGRAM = "processes"


@pytest.fixture(scope="module")
def outcomes(workshop):
    shop = workshop()
    bare, recorded = shop.cases(PROGRAM, "bare"), shop.cases(PROGRAM, "record")
    (shop.folder / "ran").unlink()
    return shop, bare, recorded, shop.cases(PROGRAM, "replay")


def test_a_command_is_unchanged_by_recording_and_replays_exactly(outcomes, case):
    _, bare, recorded, replayed = outcomes
    assert recorded[case] == bare[case], recorded[case]
    assert replayed[case] == bare[case], replayed[case]


def test_a_replay_starts_no_process(outcomes):
    assert not (outcomes[0].folder / "ran").exists()
