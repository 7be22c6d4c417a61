"""Runs modules of CPython's own test suite, and writes each test's outcome to a file as JSON.

python runner.py bare|recorded OUTPUT test_queue test_asyncio.test_tasks
"""

import contextlib
import gc
import importlib
import ipaddress
import json
import socket
import sys
import unittest

from test import support


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if isinstance(host, str) and host not in ("", "localhost", socket.gethostname()):
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(host)
            if address.is_loopback or address.is_unspecified:
                return
        raise socket.gaierror(socket.EAI_NONAME, "the tests stay on loopback")


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


def starts_processes(test):
    """Whether this is one of `concurrent.futures`' tests for a pool of processes, which we don't patch."""
    return type(test).__name__.startswith("ProcessPool")


def main(mode, output, *modules):
    sys.addaudithook(stay_on_loopback)
    support.use_resources, support.verbose = [], 0
    run = contextlib.nullcontext()
    if mode == "recorded":
        import otel_replay

        otel_replay.instrument()
        run = otel_replay.record("cpython")
    loader = unittest.TestLoader()
    loaded = (loader.loadTestsFromModule(importlib.import_module(f"test.{name}")) for name in modules)
    suite = unittest.TestSuite(test for test in each_test(loaded) if not starts_processes(test))
    outcomes = dict.fromkeys((test.id() for test in each_test(suite)), "passed")
    result = unittest.TestResult()
    with run:
        gc.freeze()  # many of the tests collect garbage, which is slow with all that has been imported
        suite.run(result)
    outcomes |= {test.id(): "skipped" for test, _ in result.skipped}
    outcomes |= {test.id(): f"failed\n{text}" for test, text in result.failures + result.errors}
    with open(output, "w") as file:
        json.dump(outcomes, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
