import pytest

from support.cpython import differences

pytestmark = pytest.mark.full

# The driver's types can't be patched, so `connect` gives a subclass, and this asks for the exact type.
EXACT_TYPE = {"test.test_sqlite3.test_dbapi.OpenTests.test_database_keyword"}


def test_cpythons_tests_of_sqlite3_end_the_same_inside_a_run(tmp_path):
    found = differences(tmp_path, "test_sqlite3")
    assert {test: outcome for test, outcome in found.items() if test not in EXACT_TYPE} == {}
