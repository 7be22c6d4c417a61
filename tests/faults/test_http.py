"""A fault anywhere in recording a request changes neither its outcome nor what the server gets."""

import os
import subprocess
import sys

import pytest

from support.envs import ROOT, env_for, python_for
from support.injection import assert_unchanged
from support.provider import Provider, Reply


def inject(story, folder, python=sys.executable, env=None):
    with Provider(lambda request: Reply(status=403)) as proxy:
        settings = {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}
        settings |= {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests"])), "HOME": str(folder)}
        done = subprocess.run(
            [python, "-m", "clients.programs.faults", story],
            env=(env or os.environ)
            | settings
            | {name.lower(): settings[name] for name in settings if "PROXY" in name},
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
    found = assert_unchanged(done)
    assert not found["expected"].startswith("raised"), found["expected"]
    return found


@pytest.mark.parametrize(
    "client",
    [
        *("httpx", "httpx2", "async_httpx", "async_httpx2", "aiohttp"),
        *("requests", "urllib3", "urllib", "http_client", "botocore", "openai"),
    ],
)
def test_a_client_gets_the_same_answers_and_sends_each_request_once(client, tmp_path):
    assert "'POST'" in inject(client, tmp_path)["expected"]


def test_a_tool_of_anthropics_runner_runs_once(tmp_path):
    assert inject("anthropic", tmp_path)["expected"].endswith("['Bern'])")


@pytest.mark.parametrize("client", ["google_genai", "litellm", "huggingface_hub"])
def test_so_do_the_clients_of_their_own_environment(client, tmp_path):
    found = inject(client, tmp_path, python_for("clients"), env_for("clients"))
    assert any(f"models.{client}:" in name for name in found["broken"])
