"""A program that PyInstaller has frozen records and replays like any other."""

import os
import subprocess
import sys

import pytest

from support.envs import run_build
from support.provider import Provider

pytestmark = pytest.mark.full

APP = """
import datetime, os, random, sqlite3, sys, time, uuid
import requests
import otel_replay

otel_replay.instrument()

@otel_replay.tool
def draw():
    return os.urandom(4).hex()

def agent():
    body = {"model": "m", "messages": [{"role": "user", "content": f"{uuid.uuid4()} at {time.time()}"}]}
    answer = requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).json()
    db = sqlite3.connect(":memory:")
    rows = db.execute("select random()").fetchall()
    db.close()
    return answer["id"], draw(), rows, random.random(), datetime.datetime.now(), time.monotonic()

with otel_replay.replay(sys.argv[1]) if sys.argv[1:] else otel_replay.record() as run:
    print(agent())
print(run.report.exact if sys.argv[1:] else run.trace_id)
print([step.site for step in otel_replay.load(run.trace_id)])
"""
# What the test environment has, a user's would not, and PyInstaller would spend minutes on.
ABSENT = "pytest IPython numpy pandas setuptools openai anthropic pydantic botocore zmq tornado psycopg"


def test_a_frozen_program_records_and_replays_exactly(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    skipped = [f"--exclude-module={name}" for name in ABSENT.split()]
    settings = {"PYINSTALLER_CONFIG_DIR": str(tmp_path / "settings"), "PYTHONWARNINGS": "default"}
    run_build(sys.executable, "-m", "PyInstaller", *skipped, "app.py", cwd=tmp_path, env=settings)

    def run(*args):
        command = [tmp_path / "dist" / "app" / "app", *args]
        done = subprocess.run(
            command, env=os.environ | provider.env, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    with Provider() as provider:
        result, trace, sites = run()
        assert run(trace) == [result, "True", sites]
        assert len(provider.requests) == 1
    assert sites.count("in agent") == 3
