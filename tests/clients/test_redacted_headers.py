"""A response's redacted header or cookie makes a replay inexact only if the user's own code reads it."""

import secrets

import pytest

from support.provider import Provider, Reply
from support.scenarios import Scenarios

READS = {
    "httpx": [
        *(
            "r.headers['x-auth-token']",
            "r.headers.get_list('set-cookie')",
            "dict(r.headers)",
            "r.headers.raw",
        ),
        *("r.cookies['session']", "dict(client.cookies)", "[c.value for c in client.cookies.jar]"),
    ],
    "requests": [
        *("r.headers.get('x-auth-token')", "list(r.headers.items())", "str(r.headers)"),
        *("r.cookies['session']", "client.cookies.get_dict()", "str(r.cookies)"),
    ],
    "urllib3": ["r.headers['x-auth-token']", "r.headers.getlist('set-cookie')", "list(r.headers.items())"],
    "urllib": ["r.getheader('x-auth-token')", "r.headers['set-cookie']", "r.getheaders()", "str(r.headers)"],
    "aiohttp": [
        *("r.headers['x-auth-token']", "dict(r.headers)", "list(r.headers.items())", "r.raw_headers"),
        *("r.cookies['session'].value", "str(r.cookies)"),
    ],
}
HARMLESS = "r.headers['x-shelf'], r.headers.get('x-shelf'), 'set-cookie' in r.headers"
CASES = [(client, read) for client, reads in READS.items() for read in (HARMLESS, *reads)]

# Each asks twice, so that a jar sends the cookie back.
PROGRAM = """
import os, urllib.request
import aiohttp, httpx, requests, urllib3

URL = os.environ["PROVIDER_URL"]

def _httpx(read):
    with httpx.Client(verify=False) as client:
        return read(client, [client.get(URL) for _ in range(2)][1])

def _requests(read):
    with requests.Session() as client:
        return read(client, [client.get(URL) for _ in range(2)][1])

def _urllib3(read):
    with urllib3.PoolManager() as client:
        return read(client, client.request("GET", URL))

def _urllib(read):
    client = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    with client.open(URL), client.open(URL) as response:
        return read(client, response)

async def _aiohttp(read):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as client:
        async with client.get(URL), client.get(URL) as response:
            return read(client, response)
"""
CASE = """
{0}def case_{1}():
    return {2}_{3}(lambda client, r: "__REDACTED_" in repr(({4})))
"""


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    secret = secrets.token_hex(16)
    headers = {"set-cookie": f"session={secret}", "x-auth-token": secret[::-1], "x-shelf": "7"}
    with Provider(lambda _: Reply({}, headers=headers)) as provider:
        names = [f"case_{at}" for at in range(len(CASES))]
        scenarios = Scenarios(tmp_path_factory.mktemp("reads"), "reads", provider, names=names)
        cases = [
            CASE.format("async " * (client == "aiohttp"), at, "await " * (client == "aiohttp"), client, read)
            for at, (client, read) in enumerate(CASES)
        ]
        scenarios.write("reads.py", PROGRAM + "".join(cases))
        return dict(zip(CASES, scenarios.replayed.values(), strict=True))


@pytest.mark.parametrize(("client", "read"), [case for case in CASES if case[1] != HARMLESS])
def test_a_replay_in_which_the_program_reads_one_is_not_exact(replayed, client, read):
    outcome = replayed[client, read]
    assert (outcome["error"], outcome["result"], outcome["exact"]) == (None, True, False)
    assert "in place of a secret (reads.py:" in outcome["report"]


@pytest.mark.parametrize("client", READS)
def test_one_in_which_only_the_client_handles_it_is_exact(replayed, client):
    outcome = replayed[client, HARMLESS]
    assert (outcome["error"], outcome["exact"]) == (None, True), outcome["report"]
    assert outcome["redacted"]
