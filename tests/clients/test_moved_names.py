"""An instrumentor whose library has lost a private name is off whole, and one that lacks nothing is on."""

import http.client

import aiohttp
import httpx
import openai
import pytest
import urllib3

import otel_replay
from support.programs import Project, refusing_proxy
from support.provider import Provider


@pytest.fixture(autouse=True)
def uninstrumented():
    otel_replay.uninstrument()
    yield
    otel_replay.uninstrument()


@pytest.mark.parametrize(
    ("instrumentor", "owner", "moved", "patched"),
    [
        ("httpx", httpx.AsyncClient, "_transport_for_url", (httpx.Client, "_transport_for_url")),
        ("aiohttp", aiohttp.client_reqrep, "CIMultiDictProxy", (aiohttp.ClientSession, "_request")),
        ("urllib3", urllib3.util.request, "body_to_chunks", (urllib3.HTTPConnectionPool, "_make_request")),
        ("http_client", http.client.HTTPConnection, "getresponse", (http.client.HTTPConnection, "send")),
        ("openai", openai.AzureOpenAI, "_get_azure_ad_token", (openai.OpenAI, "__init__")),
    ],
)
def test_a_moved_name_switches_it_off_with_a_warning(
    instrumentor, owner, moved, patched, monkeypatch, caplog
):
    original = getattr(*patched)
    monkeypatch.delattr(owner, moved)
    otel_replay.instrument()
    assert getattr(*patched) is original
    assert f"{instrumentor} was not recorded" in caplog.text and moved in caplog.text


def test_a_replay_goes_without_a_shortcut_whose_name_has_moved(monkeypatch):
    code = openai.OpenAI.post.__code__
    with Provider() as provider, openai.OpenAI(base_url=provider.url, api_key="any") as client:
        monkeypatch.delattr(openai._base_client, "AsyncHttpxClientWrapper")
        with otel_replay.record() as run:
            answer = client.chat.completions.create(model="any", messages=[])
        with otel_replay.replay(run.trace_id) as player:
            assert client.chat.completions.create(model="any", messages=[]) == answer
    assert player.report.exact and openai.OpenAI.post.__code__ is code


@pytest.mark.full
@pytest.mark.parametrize(
    ("environment", "libraries"),
    [
        ("older-clients", "openai, anthropic.lib.tools"),
        (
            "clients",
            "openai, anthropic.lib.tools, groq, aiohttp, boto3, requests, cohere.base_client, google.genai, "
            "huggingface_hub.inference._providers, litellm.rust_bridge.dispatch",
        ),
    ],
)
def test_all_are_on_for_the_tested_releases(environment, libraries, tmp_path):
    program = (
        f"import logging, otel_replay, {libraries}\n"
        "log = logging.getLogger('otel_replay'); log.setLevel('DEBUG')\n"
        "log.addHandler(logging.StreamHandler())\n"
        "with otel_replay.record() as run: pass\n"
        "with otel_replay.replay(run.trace_id): pass"
    )
    with refusing_proxy() as proxy:
        done = Project(tmp_path, environment, **proxy).python("-c", program)
    assert "not recorded" not in done.stderr and "optional patches" not in done.stderr, done.stderr
