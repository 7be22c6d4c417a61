"""Compares the outcomes of CPython's own tests inside an open run with those outside."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.envs import ROOT


def _outcomes(folder, mode, modules):
    """By id, how each test ended. The tests write files where they run, so each mode has its own folder."""
    home = folder / mode
    home.mkdir(exist_ok=True)
    command = [sys.executable, ROOT / "tests" / "cpython" / "runner.py", mode, "outcomes.json", *modules]
    done = subprocess.run(
        command, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((home / "outcomes.json").read_text())


def differences(folder, *modules):
    """By id, the outcome inside a run of each test that ends otherwise without us."""
    pytest.importorskip("test.support", reason="needs a Python that has its own test suite")
    with ThreadPoolExecutor() as pool:
        bare, recorded = pool.map(lambda mode: _outcomes(folder, mode, modules), ("bare", "recorded"))
    assert "passed" in bare.values()
    return {
        test: recorded.get(test, "absent")
        for test in bare | recorded
        if bare.get(test, "absent").split()[0] != recorded.get(test, "absent").split()[0]
    }
