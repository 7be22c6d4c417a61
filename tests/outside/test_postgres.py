"""PostgreSQL gives the same results unpatched, recording in a warm process, and replaying in a cold one."""

import pytest

PROGRAM = "postgres"


@pytest.fixture(scope="module")
def outcomes(workshop, postgres):
    shop = workshop()
    with postgres() as url:
        shop.env["DATABASE_URL"] = url
        bare, recorded = shop.cases(PROGRAM, "bare"), shop.cases(PROGRAM, "record")
    return shop, bare, recorded, shop.cases(PROGRAM, "replay")


def test_a_query_is_unchanged_by_recording_and_replays_with_the_server_stopped(outcomes, case):
    _, bare, recorded, replayed = outcomes
    assert recorded[case] == bare[case], recorded[case]
    assert replayed[case] == bare[case], replayed[case]


def test_passwords_read_written_or_connected_with_are_not_on_the_tape(outcomes):
    tapes = outcomes[0].tapes()
    assert "users_name_key" in tapes
    assert [word for word in ("tulip-meadow", "walnut-harbour", "quartz-lantern") if word in tapes] == []
