import re

import pytest

from support.cpython import differences

pytestmark = pytest.mark.full

ABOUT_PROCESSES = re.compile(r"(?i)kill|system|popen|pgid|pgrp|pid|wait|spawn|exec|fork|pickl|export")


@pytest.mark.parametrize("module", ["test_subprocess", "test_popen", "test_asyncio.test_subprocess"])
def test_cpythons_tests_of_child_processes_end_the_same_inside_a_run(tmp_path, module):
    assert differences(tmp_path, module) == {}


def test_cpythons_tests_of_the_process_functions_of_os_end_the_same_inside_a_run(tmp_path):
    found = differences(tmp_path, "test_os", "test_posix")
    assert {test: outcome for test, outcome in found.items() if ABOUT_PROCESSES.search(test)} == {}
