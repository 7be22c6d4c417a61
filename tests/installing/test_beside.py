"""otel-replay installs beside what real projects pin, and leaves their choice of versions alone."""

import subprocess
import sys
import tomllib

import pytest

from support.envs import ROOT


@pytest.mark.full
@pytest.mark.parametrize(
    "pins",
    ["wrapt<2", "wrapt>=2", "click==8.1.*", "time-machine==3.5.*", "langfuse==3.15.*", "openhands-sdk"],
)
def test_it_resolves_beside(pins, tmp_path):
    (tmp_path / "project.in").write_text(pins)

    def resolved(*more):
        command = [sys.executable, "-m", "uv", "pip", "compile", "--python-version=3.12", "--no-annotate"]
        done = subprocess.run([*command, "project.in", *more], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return {line for line in done.stdout.splitlines() if not line.startswith("#")}

    assert resolved() <= resolved(ROOT / "pyproject.toml")


def test_the_oldest_pins_are_the_lower_bounds_and_there_is_no_upper_one():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = (ROOT / "requirements" / "oldest.txt").read_text().splitlines()
    assert {need.replace(">=", "==") for need in needs} <= set(oldest)
