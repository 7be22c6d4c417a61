"""CPython's own tests of files end the same way inside a run."""

import pytest

from support.cpython import differences

pytestmark = pytest.mark.full


@pytest.mark.parametrize("module", ["test_io", "test_os", "test_shutil", "test_tempfile", "test_pathlib"])
def test_a_run_changes_no_outcome(tmp_path, module):
    assert differences(tmp_path, module) == {}
