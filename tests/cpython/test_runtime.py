"""CPython's own tests of the clock, chance, ids, the terminal and pdb end the same way inside a run."""

import pytest

from support.cpython import differences

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    "module",
    [
        "test_time",
        "test_datetime",
        "test_random",
        "test_uuid",
        "test_functools",
        "test_builtin",
        "test_getpass",
        "test_bdb",
        "test_pdb",
    ],
)
def test_a_run_changes_no_outcome(tmp_path, module):
    assert differences(tmp_path, module) == {}
