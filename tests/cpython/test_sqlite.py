import re

import pytest

from support.cpython import differences

pytestmark = pytest.mark.full

# The driver's types can't be patched, so `connect` gives a subclass, and this asks for the exact type.
EXACT_TYPE = {"test.test_sqlite3.test_dbapi.OpenTests.test_database_keyword"}
# From Python 3.12. A warning from C names the nearest Python frame, and any wrapper in Python is nearer.
FILE_OF_A_WARNING = re.compile(r"assertEqual\(cm\.filename, +__file__\)")


def test_cpythons_tests_of_sqlite3_end_the_same_inside_a_run(tmp_path):
    found = differences(tmp_path, "test_sqlite3")
    unexplained = [
        test for test in found if test not in EXACT_TYPE and not FILE_OF_A_WARNING.search(found[test])
    ]
    assert {test: found[test] for test in unexplained} == {}
