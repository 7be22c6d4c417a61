"""numpy's unseeded draws and a person's answers replay exactly."""

import pytest

PROGRAM = "chance"
TYPED = "yes\ntulip-meadow\nwalnut-harbour\n"


@pytest.fixture(scope="module")
def cases(new_cases):
    return new_cases(typed=TYPED)


def test_it_replays_exactly(cases, case):
    cases.replays_exactly(case, or_redacted=True)


def test_recording_seeds_nothing_and_changes_no_seeded_sequence(cases):
    same = {case for case, bare in cases.bare.items() if bare["result"] == cases.recorded[case]["result"]}
    assert same == {"case_seeded", "case_typed_answers"}


def test_a_typed_secret_is_not_on_the_tape(cases):
    tapes = cases.taped()
    assert "yes" in tapes
    assert "tulip-meadow" not in tapes
    assert "walnut-harbour" not in tapes
