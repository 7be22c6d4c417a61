"""CPython's own tests of its HTTP modules end the same inside an open run as outside."""

import pytest

from support.cpython import differences

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    "module",
    [
        "test_httplib",
        "test_urllib",
        "test_urllib2",
        "test_urllib2_localnet",
        "test_xmlrpc",
        "test_httpservers",
    ],
)
def test_an_open_run_changes_no_outcome(module, tmp_path):
    assert differences(tmp_path, module) == {}
