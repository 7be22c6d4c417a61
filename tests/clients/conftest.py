import pytest

pytest.register_assert_rewrite("clients.harness")
