"""numpy's unseeded draws and a person's answers replay exactly."""

import pytest

PROGRAM = "chance"
TYPED = "yes\ntulip-meadow\nwalnut-harbour\n"


@pytest.fixture(scope="module")
def outcomes(workshop):
    shop = workshop()
    bare, recorded = shop.cases(PROGRAM, "bare", TYPED), shop.cases(PROGRAM, "record", TYPED)
    return shop, bare, recorded, shop.cases(PROGRAM, "replay")


def test_it_replays_exactly(outcomes, case):
    _, _, recorded, replayed = outcomes
    assert replayed[case] == recorded[case], replayed[case]


def test_recording_seeds_nothing_and_changes_no_seeded_sequence(outcomes):
    _, bare, recorded, _ = outcomes
    assert {case for case in bare if bare[case] == recorded[case]} == {"case_seeded", "case_typed_answers"}


def test_a_typed_secret_is_not_on_the_tape(outcomes):
    tapes = outcomes[0].tapes()
    assert "yes" in tapes
    assert "tulip-meadow" not in tapes
    assert "walnut-harbour" not in tapes
