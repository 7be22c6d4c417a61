"""CPython's own tests of threads, queues, futures and asyncio end the same inside an open run as outside."""

import sysconfig
from pathlib import Path

import pytest

from support.cpython import differences

pytestmark = pytest.mark.full

TASKS = """base_events context eager_task_factory futures futures2 graph locks pep492 queues runners
    staggered taskgroups tasks threads timeouts waitfor"""
TRANSPORTS = """buffered_proto events proactor_events protocols selector_events server sock_lowlevel sslproto
    streams transports unix_events"""
POOLS = "as_completed future init shutdown thread_pool wait"

MODULES = {
    "threads": ["test_threading", "test_queue"],
    "pools": [f"test_concurrent_futures.test_{name}" for name in POOLS.split()],
    "tasks": [f"test_asyncio.test_{name}" for name in TASKS.split()],
    "transports": [f"test_asyncio.test_{name}" for name in TRANSPORTS.split()],
}


def exists(module):
    """Which modules there are depends on the release of Python, and on what its packager left in."""
    return Path(sysconfig.get_path("stdlib"), "test", *module.split(".")).with_suffix(".py").exists()


FOUND = {subject: found for subject, modules in MODULES.items() if (found := list(filter(exists, modules)))}


@pytest.mark.parametrize("subject", FOUND)
def test_cpythons_tests_end_the_same_inside_a_run(tmp_path, subject):
    found = differences(tmp_path, *FOUND[subject])
    assert found == {}
