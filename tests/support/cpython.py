"""Compares the outcomes of CPython's own tests inside an open run with those outside."""

import json
import subprocess
import sys

import pytest

from support.envs import ROOT


def differences(folder, *modules):
    """By id, the outcome inside a run of each test that ends otherwise without us."""
    pytest.importorskip("test.support", reason="needs a Python that has its own test suite")
    outcomes = {}
    for mode in ("bare", "recorded"):
        command = [sys.executable, ROOT / "tests" / "cpython" / "runner.py", mode, f"{mode}.json", *modules]
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr[-3000:]
        outcomes[mode] = json.loads((folder / f"{mode}.json").read_text())
    bare, recorded = outcomes["bare"], outcomes["recorded"]
    assert "passed" in bare.values()
    return {
        test: recorded.get(test, "absent")
        for test in bare | recorded
        if bare.get(test, "absent").split()[0] != recorded.get(test, "absent").split()[0]
    }
