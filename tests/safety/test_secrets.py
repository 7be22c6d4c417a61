"""Secrets planted all over a real agent's run are in nothing that leaves the process."""

import base64
import gzip
import json
import os
import random
import re
import secrets
import sys
from pathlib import Path

import pytest

import otel_replay
from otel_replay._data import http
from otel_replay._redaction import Redactor, Rules
from otel_replay._storage import sources
from support.programs import Program
from support.provider import Provider, Reply, answer
from support.traces import CLI, run

AGENT = """
import json, os, sys
import httpx, openai, pandas
import otel_replay

otel_replay.instrument(redact=r"CASE-\\w+")
URL = os.environ["SHOP_URL"]
PLANTED = json.load(open("secrets.json"))
seen = []

@otel_replay.tool
def accounts():
    table = pandas.DataFrame({"user": ["ann", "bo"], "password": [None, PLANTED["column"]]})
    return {"password": PLANTED["result"], "note": "see CASE-" + PLANTED["pattern"]}, table

@otel_replay.tool
def login(user, password):
    raise PermissionError(f"{password} is wrong for {user}")

@otel_replay.tool
def spell():
    yield from "ghp_" + PLANTED["yielded"]

def ask(prompt, **options):
    history.append({"role": "user", "content": prompt})
    return client.chat.completions.create(model="gpt-4o", messages=history, **options)

client, history = openai.OpenAI(max_retries=0), [{"role": "system", "content": "Be brief. " * 30}]
account, table = accounts()
ask(f"Log in with {account['password']}, or {os.environ.get('SHOP_TOKEN')}. {account['note']}")
echo = ask("Repeat " + json.dumps({"api_key": PLANTED["prompt"]})).choices[0].message.content
streamed = "".join(chunk.choices[0].delta.content or "" for chunk in ask("A new key?", stream=True))
ask(f"You said: {streamed} {echo}")
try:
    login("ann", PLANTED["argument"])
except PermissionError as error:
    seen.append(str(error))
with httpx.Client() as shop:
    seen.append(shop.get(f"{URL}/session", params={"access_token": PLANTED["query"]}).json())
    seen.append(shop.get(f"{URL}/denied", headers={"X-Api-Key": PLANTED["header"]}).text)
seen += [account, list(table.password), echo, streamed, "".join(spell())]
ask(os.environ.get("LAST_QUESTION", "Done?") + " " + os.environ["OPENAI_API_KEY"])
json.dump(seen, open(os.environ["SEEN"], "w"))
raise RuntimeError("postgresql://app:" + PLANTED["exception"] + "@db.test is down")
"""
IN_THE_PROGRAM = "result column pattern yielded prompt argument query header exception"
FROM_OUTSIDE = "variable command cookie gzipped streamed"


class Scene:
    def __init__(self, folder):
        self.folder = folder
        self.planted = {
            name: f"Zq7{secrets.token_hex(16)}" for name in f"{IN_THE_PROGRAM} {FROM_OUTSIDE}".split()
        }
        (folder / "agent.py").write_text(AGENT)
        (folder / "secrets.json").write_text(json.dumps(self.planted))
        self.command = [sys.executable, "agent.py", "--password", self.planted["command"]]
        self.keys = []
        self.recorded, _ = self.cli("run", "--", *self.command, SHOP_TOKEN=self.planted["variable"])
        self.trace_id = sources.load("last", store=folder / "store").trace_id
        self.seen = (folder / "seen.json").read_text()

    def serve(self, request):
        if request.path.startswith("/session"):
            body = gzip.compress(json.dumps({"refresh_token": self.planted["gzipped"]}).encode())
            cookie = f"sid={self.planted['cookie']}; Path=/"
            return Reply(body, headers={"content-encoding": "gzip", "set-cookie": cookie})
        if request.path == "/denied":
            return Reply(f"No {request.headers['x-api-key']} {request.headers['cookie'][4:]}".encode(), 401)
        if request.json.get("stream"):
            return answer(request, f"Use sk-{self.planted['streamed']} now")
        return answer(request, request.json["messages"][-1]["content"].split('"')[-2:][0])

    def cli(self, *arguments, key=True, **env):
        (self.folder / "seen.json").unlink(missing_ok=True)
        with Provider(self.serve) as provider:
            self.keys.append(provider.env["OPENAI_API_KEY"])
            env = {"OPENAI_BASE_URL": provider.env["OPENAI_BASE_URL"], "SHOP_URL": provider.url} | env
            env |= {"SEEN": "seen.json"} | ({"OPENAI_API_KEY": self.keys[-1]} if key else {})
            return run([*CLI, *arguments], self.folder, env), provider.requests

    def leaked(self, text):
        """The secrets of which `text` holds ten characters in a row."""
        values = self.planted | {f"key {n}": key[8:] for n, key in enumerate(self.keys)}
        return [n for n, v in values.items() if any(v[at : at + 10] in text for at in range(len(v) - 9))]


def everything_in(file):
    """A stored run as it lies on disk, decompressed, and with its streamed text put together."""
    tape = otel_replay.load(file)
    pieces = [file.read_text(), repr(tape), repr(tape.notes), *(repr(each.content) for each in tape.inputs)]
    for step in tape:
        result = http.body(step.parts) if step.http else b"".join(step.parts).replace(b'""', b"")
        deltas = b"".join(re.findall(rb'"content": "(.*?)"', result))
        pieces += map(repr, [step, step.body, step.parts, result, deltas])
    return "\n".join(pieces)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return Scene(tmp_path_factory.mktemp("secrets"))


def test_the_running_program_sees_the_real_values(scene):
    assert "REDACTED" not in scene.seen
    assert {"result", "column", "argument", "header", "cookie", "gzipped", "streamed", "yielded"} <= set(
        scene.leaked(scene.seen)
    )


def test_no_secret_is_in_the_spans_or_an_export(scene):
    exported, _ = scene.cli("export", scene.trace_id, "--output", "run.jsonl")
    assert exported.returncode == 0, exported.stderr
    for file in [*(scene.folder / "store").glob(f"*{scene.trace_id}*"), scene.folder / "run.jsonl"]:
        text = everything_in(file)
        assert "Be brief" in text
        assert scene.leaked(text) == []


def test_no_secret_is_shown_or_on_the_page(scene):
    shown = [scene.cli(*command)[0] for command in (["list"], ["show", scene.trace_id, "--json"])]
    shown.append(scene.cli("view", scene.trace_id, "--output", "run.html", "--no-open")[0])
    assert [done.returncode for done in shown] == [0, 0, 0], shown
    assert "__REDACTED_PASSWORD__" in shown[1].stdout
    assert scene.leaked(repr(shown) + (scene.folder / "run.html").read_text()) == []


@pytest.mark.parametrize(
    "settings", [{"SHOP_TOKEN": "another-token-42"}, {"SHOP_TOKEN": "short"}, {"key": False}], ids=str
)
def test_a_redacted_run_replays_with_another_key_or_none(scene, settings):
    done, requests = scene.cli("replay", scene.trace_id, "--allow", "files", **settings)  # for seen.json
    assert (done.returncode, requests) == (1, []), done.stderr
    assert "RuntimeError" in done.stderr
    assert "__REDACTED_PASSWORD__" in done.stderr  # The report says which values were redacted.
    assert scene.leaked((scene.folder / "seen.json").read_text()) == []


def test_no_secret_is_in_a_report_of_divergence(scene):
    done, _ = scene.cli("replay", scene.trace_id, LAST_QUESTION="Finished?")
    assert done.returncode == 3, done.stderr
    assert "Finished?" in done.stderr
    assert scene.leaked(done.stderr) == []


def test_no_secret_is_in_a_fork(scene):
    before = set((scene.folder / "store").glob("*.jsonl"))
    done, requests = scene.cli("replay", scene.trace_id, "--match", "loose", LAST_QUESTION="Finished?")
    assert len(requests) == 1, done.stderr
    [fork] = set((scene.folder / "store").glob("*.jsonl")) - before
    assert scene.leaked(everything_in(fork)) == []


def test_text_that_only_looks_like_a_secret_replays_exactly(tmp_path):
    image = base64.b64encode(random.Random(0).randbytes(3000)).decode()
    text = (
        '/news/task-force-reports-on-the-new-rules if "-----BEGIN" in pem: f"Bearer {token}" '
        f"{image[:999]}AKIA{'Q7' * 8}{image[:99]}sk-{image} {image[:99]}/sk-{image[:40]}+{image}"
    )
    source = """
        import openai
        def main():
            return openai.OpenAI().chat.completions.create(model="m", messages=[]).choices[0].message.content
    """
    program = Program(tmp_path, source)
    with Provider(lambda request: answer(request, text)) as provider:
        assert program.record(**provider.env) == program.replay(**provider.env) == repr(text)


@pytest.mark.full
def test_real_traffic_is_untouched_but_for_three_signed_urls():
    if not (folder := os.environ.get("OTEL_REPLAY_TEST_DATA")):
        pytest.skip("OTEL_REPLAY_TEST_DATA does not name the folder of public recordings")
    rules, changed = Rules(environ={}), []
    for line in gzip.decompress(Path(folder, "provider-traffic.jsonl.gz").read_bytes()).splitlines():
        redactor = Redactor(rules)
        for exchange in json.loads(line)["exchanges"]:
            request, response = (
                base64.b64decode(exchange[f"{x}_base64"] or "") for x in ("request", "response")
            )
            headers = list(dict(exchange["headers"]).items())
            response = http.Head(200, headers).decode([response])
            assert redactor.url(exchange["path"]) == exchange["path"]
            assert redactor.data(request) == request
            assert redactor.headers(headers) == headers
            if (redacted := redactor.response([response], f"POST {exchange['path']}")) != [response]:
                assert redacted == [re.sub(rb'&sig=[^"]+', b"&sig=__REDACTED_SIGNATURE__", response)]
                changed.append(exchange["path"].rpartition("/")[2])
    assert sorted(changed) == ["generations"] * 3
    runs = gzip.decompress(Path(folder, "airline-runs.jsonl.gz").read_bytes())
    assert Redactor(rules).data(runs) == runs
