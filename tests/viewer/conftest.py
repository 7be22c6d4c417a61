import gzip
import inspect
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from otel_replay._cli import main

# Before 8.2, click's runner has to be told to keep stderr apart.
APART = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Runs a command in this process and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("NO_COLOR", raising=False)

    def run(*arguments, status=0, **options):
        result = CliRunner(**APART).invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == status, result.stdout + result.stderr
        return result

    return run


def _public(name):
    if not os.environ.get("OTEL_REPLAY_TEST_DATA"):
        pytest.skip("OTEL_REPLAY_TEST_DATA does not name the folder of public data")
    with gzip.open(Path(os.environ["OTEL_REPLAY_TEST_DATA"], name)) as file:
        return [json.loads(line) for line in file]


@pytest.fixture(scope="session")
def airline_runs():
    return _public("airline-runs.jsonl.gz")


@pytest.fixture(scope="session")
def provider_traffic():
    return _public("provider-traffic.jsonl.gz")
