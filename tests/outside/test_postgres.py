"""PostgreSQL gives the same results unpatched, recording in a warm process, and replaying in a cold one."""

import pytest

PROGRAM = "postgres"


@pytest.fixture(scope="module")
def cases(new_cases, postgres):
    with postgres() as url:
        cases = new_cases(DATABASE_URL=url)
        assert cases.bare and cases.recorded
    return cases


def test_a_query_is_unchanged_by_recording_and_replays_with_the_server_stopped(cases, case):
    assert cases.replays_exactly(case, or_redacted=True) == cases.bare[case]["result"], cases.bare[case]


def test_passwords_read_written_or_connected_with_are_not_on_the_tape(cases):
    tapes = cases.taped()
    assert "users_name_key" in tapes
    assert [word for word in ("tulip-meadow", "walnut-harbour", "quartz-lantern") if word in tapes] == []
