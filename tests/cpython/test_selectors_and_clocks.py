"""CPython's own tests of selectors, schedulers and resource usage end the same way inside a run."""

import pytest

from support.cpython import differences

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    "module", ["test_select", "test_selectors", "test_sched", "test_resource", "test_gzip"]
)
def test_a_run_changes_no_outcome(tmp_path, module):
    assert differences(tmp_path, module) == {}
