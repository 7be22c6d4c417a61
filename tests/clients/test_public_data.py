"""Real providers' traffic and a real agent's conversations record and replay byte for byte."""

import base64
import hashlib
import json
import re

import pytest
from clients.dialects import DATA, NO_DATA, public, real_reply

from otel_replay._data import http
from support.provider import Provider
from support.scenarios import Scenarios

pytestmark = [pytest.mark.full, pytest.mark.skipif(not DATA, reason=NO_DATA)]
WITH_SIGNATURES = 359


def serve(request):
    if "x-exchange" in request.headers:
        number, index = map(int, request.headers["x-exchange"].split())
        return real_reply(public("provider-traffic")[number]["exchanges"][index])
    script = public("airline-runs")[int(request.json["model"].split()[1])]["messages"]
    return {"choices": [{"index": 0, "message": script[len(request.json["messages"])]}]}


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    with Provider(serve) as provider:
        yield Scenarios(tmp_path_factory.mktemp("public"), "clients.programs.public", provider)


def test_every_exchange_with_a_provider_replays(scenarios):
    """But for three whose image links hold a signature: those differ in that alone."""
    replayed, real = [], []
    for number, recording in enumerate(public("provider-traffic")):
        replayed += [seen[:2] for seen in scenarios.replayed[f"traffic {number}"]["result"]]
        if number != WITH_SIGNATURES:
            scenarios.replays_exactly(f"traffic {number}")
        real += [
            [exchange["status"], hashlib.sha256(base64.b64decode(exchange["response_base64"])).hexdigest()]
            for exchange in recording["exchanges"]
        ]
    assert len(replayed) == len(real) == 1212
    assert sum(ours != theirs for ours, theirs in zip(replayed, real, strict=True)) == 3
    signed = public("provider-traffic")[WITH_SIGNATURES]["exchanges"]
    for step, exchange in zip(scenarios.tape(f"traffic {WITH_SIGNATURES}"), signed, strict=True):
        body = http.Head(200, list(exchange["headers"].items())).decode(
            [base64.b64decode(exchange["response_base64"])]
        )
        assert http.body(step.parts) == re.sub(rb'&sig=[^"]+', b"&sig=__REDACTED_SIGNATURE__", body)


def test_every_airline_run_replays(scenarios):
    replayed = [scenarios.replays_exactly(f"airline {number}") for number in range(100)]
    assert replayed == [
        hashlib.sha256(json.dumps(run["messages"], sort_keys=True).encode()).hexdigest()
        for run in public("airline-runs")
    ]
