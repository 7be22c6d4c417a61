"""A fault anywhere in recording a request changes neither its outcome nor what the server gets."""

import pytest

from support.injection import assert_unchanged
from support.programs import Project, refusing_proxy


def inject(scenario, folder, environment=None):
    with refusing_proxy() as proxy:
        done = Project(folder, environment, HOME=folder, **proxy).python(
            "-m", "clients.programs.faults", scenario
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


@pytest.mark.full
@pytest.mark.parametrize("client", ["google_genai", "litellm", "huggingface_hub"])
def test_so_do_the_clients_of_their_own_environment(client, tmp_path):
    found = inject(client, tmp_path, "clients")
    assert any(f"models.{client}:" in name for name in found["broken"])
