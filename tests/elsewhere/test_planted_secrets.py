"""A secret in anything that a run finds on its machine or in its memory does not leave the process."""

import gzip
import json
import secrets

import pytest

import otel_replay
from support.programs import Project, refusing_proxy
from support.provider import Provider, Reply

pytestmark = pytest.mark.full

AGENT = """
import otel_replay

otel_replay.instrument()

import configparser, dataclasses, functools, json, os, pathlib, sys, tomllib
from typing import Any, TypedDict

import cachetools, dotenv, httpx, yaml
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, SecretStr
from pydantic_settings import BaseSettings

HIDDEN = dict(pair.split("=") for pair in os.environ.pop("PLANTED_SECRET").split())
dotenv.load_dotenv("other.env")

class Settings(BaseSettings, env_file=".env"):
    jwt_secret: str
    partner: SecretStr
    database_url: str

class Account(BaseModel):
    login: SecretStr
    password: str

@dataclasses.dataclass
class Client:
    api_key: str

@functools.cache
def cached():
    return Settings(), Account(login=HIDDEN["model"], password=HIDDEN["field"]), Client(HIDDEN["dataclass"])

@functools.lru_cache
def access_token():
    return HIDDEN["bare"]

@functools.cache
def user_for(api_key):
    return "ann"

@cachetools.cached(cachetools.TTLCache(9, 999))
def session():
    return {"refresh_token": HIDDEN["ttl"]}

class State(TypedDict, total=False):
    password: str
    notes: Any
    turn: int

graph = StateGraph(State).add_node("turn", lambda state: {"turn": state.get("turn", 0) + 1})
graph = graph.add_edge(START, "turn").compile(InMemorySaver())
THREAD = {"configurable": {"thread_id": "1"}}

@otel_replay.tool
def work():
    return 1

@functools.cache
def log_in():
    return [httpx.get(os.environ["URL"] + path).text for path in ("/login", "/v1/secret/data/shop")]

def warm():
    cached(), access_token(), user_for(HIDDEN["argument"]), log_in()
    session()["uses"] = session().get("uses", 0) + 1

tomllib.loads(pathlib.Path("start.toml").read_text())
with otel_replay.record("earlier"):
    warm()
    graph.invoke({"password": HIDDEN["channel"], "notes": {"api_key": HIDDEN["nested"]}}, THREAD)
with otel_replay.record("later") as run:
    work(), warm(), Settings(), list(graph.get_state_history(THREAD))
    os.environ["MAIL_PASSWORD"], sys.stdin.read()
    yaml.safe_load(open("config.yaml")), configparser.ConfigParser().read("app.ini")
    for name in ("app.toml", "app.json", ".env", "other.env", "prod.settings", "server.key", "notes.md"):
        pathlib.Path(name).read_text()
print(run.trace_id)
"""
FILES = {
    ".env": "JWT_SECRET={dotenv}\nPARTNER={secret_str}\nDATABASE_URL=postgresql://app:{url}@db.test/app\n",
    "other.env": "MAIL_PASSWORD={loaded}\nUNREAD={unread}\n",
    "prod.settings": "DB_PASSWORD={renamed}\n",
    "config.yaml": "db:\n  host: kept-host\n  password: {yaml}\napi_keys:\n  - {item}\n",
    "app.ini": "[db]\npassword = {ini}\n",
    "app.toml": "[db]\npassword = '''{toml}'''\n",
    "start.toml": '[db]\nsecret = "{start}"\n',
    "app.json": '{{\n  "db": {{"password": "{json}"}}\n}}\n',
    "server.key": "{key_file}\n",
    "notes.md": "Log in with eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjMifQ.{signature} first.\n",
}
IN_MEMORY = ["model", "field", "dataclass", "bare", "argument", "ttl", "channel", "nested"]


class Planted(dict):
    """Gives each name a secret of small letters, which nothing but its place tells from a word."""

    def __missing__(self, name):
        return self.setdefault(name, "".join(secrets.choice("bcdfghjlmnqrvwz") for _ in range(12)))


def test_no_planted_secret_is_in_the_tape_or_in_what_shows_it(tmp_path):
    planted = Planted(bare=secrets.token_hex(16))

    def answer(request):
        if "secret" in request.path:  # as Vault does
            return Reply(
                json.dumps({"lease_duration": 0, "data": {"data": {"mail": planted["vault"]}}}).encode()
            )
        body = gzip.compress(json.dumps({"access_token": planted["gzip"]}).encode())
        return Reply(body, headers={"content-encoding": "gzip", "set-cookie": f"id={planted['cookie']}"})

    with refusing_proxy() as proxy, Provider(answer) as server:
        project = Project(tmp_path, "support", **proxy, URL=server.url)
        for name, text in FILES.items():
            project.write(name, text.format_map(planted))
        project.write("agent.py", AGENT)
        hidden = " ".join(f"{name}={planted[name]}" for name in IN_MEMORY)
        given = f"user: ann\npassword: {planted['stdin']}\n"
        trace = project.python("agent.py", input=given, PLANTED_SECRET=hidden).stdout.strip()
        project.cli("view", trace, "--output", "page.html")
        project.cli("export", trace, "--output", "spans.json")
        shown = project.cli("show", trace).stdout
    tape = otel_replay.load(trace, source=tmp_path / "spans.json")
    inputs = [*tape.inputs, *(each for part in tape.startup.parts for each in part.tape.inputs)]
    held = b"\n".join(
        [*(each.name.encode() + each.content for each in inputs), *tape.notes.values()]
    ).decode()
    assert "kept-host" in held and {"file", "variable", "cache", "memory", "stdin"} <= {
        each.kind for each in inputs
    }
    everything = held + shown + "".join((tmp_path / name).read_text() for name in ("page.html", "spans.json"))
    assert [name for name, secret in planted.items() if secret in everything] == []
