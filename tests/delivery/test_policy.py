"""The tables of docs/production.md, on what is exported and what the store keeps."""

import itertools

import pytest

from otel_replay._deliver.policy import Export, Retention, export, retention

BOTH = True, False


@pytest.mark.parametrize(
    ("keep", "sampled", "expected"),
    [
        ("all", True, Export.SPAN_AND_TAPE),
        ("failures", True, Export.SPAN_ONLY),
        ("all", False, Export.NOTHING),
        ("failures", False, Export.NOTHING),
    ],
)
def test_keep_and_the_sampler_decide_what_an_ordinary_run_exports(keep, sampled, expected):
    assert export(keep, sampled=sampled, important=False) is expected


def test_a_failed_or_kept_run_is_exported_and_stored_whatever_the_settings():
    for keep, has_route, sampled, chosen in itertools.product(["all", "failures"], BOTH, BOTH, BOTH):
        facts = {"has_route": has_route, "sampled": sampled, "important": True}
        assert export(keep, sampled=sampled, important=True) is Export.SPAN_AND_TAPE
        assert retention(keep, **facts, store_chosen=chosen) is Retention.KEEP


@pytest.mark.parametrize(
    ("keep", "has_route", "sampled", "chosen", "expected"),
    [
        ("all", False, True, False, Retention.KEEP),
        ("all", True, True, True, Retention.KEEP),
        ("all", True, False, True, Retention.KEEP),
        ("all", True, True, False, Retention.UNTIL_EXPORTED),
        ("all", True, False, False, Retention.REMOVE),
        ("failures", False, True, True, Retention.REMOVE),
        ("failures", True, True, False, Retention.REMOVE),
    ],
)
def test_what_becomes_of_a_successful_runs_file(keep, has_route, sampled, chosen, expected):
    assert (
        retention(keep, has_route=has_route, sampled=sampled, important=False, store_chosen=chosen)
        is expected
    )
