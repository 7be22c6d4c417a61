"""A run replays where its environment variables are missing or different."""

import os

import pytest

import otel_replay
from support.programs import Project, refusing_proxy
from support.provider import Provider

KEY = "k3y-" + "Zq8vN2xL5mT7"
PASSWORD = "hunter2"


def variables(trace):
    return b"".join(found.content for found in otel_replay.load(trace).inputs if found.kind == "variable")


def record(function):
    with otel_replay.record() as run:
        result = function()
    return run.trace_id, result


def replay(trace, function, **options):
    with otel_replay.replay(trace, **options) as player:
        result = function()
    return result, player.report


def test_the_recorded_value_wins_and_one_line_names_what_differs(monkeypatch):
    def agent():
        return (
            os.environ["SHOP_MODEL"],
            os.getenv("SHOP_TONE"),
            "SHOP_DEBUG" in os.environ,
            os.getenvb(b"SHOP_SIZE"),
        )

    monkeypatch.setenv("SHOP_MODEL", "large"), monkeypatch.setenv("SHOP_TONE", "warm")
    monkeypatch.setenv("SHOP_SIZE", "3")
    trace, recorded = record(agent)
    (
        monkeypatch.delenv("SHOP_MODEL"),
        monkeypatch.setenv("SHOP_TONE", "cold"),
        monkeypatch.setenv("SHOP_DEBUG", "1"),
    )
    result, report = replay(trace, agent)
    assert result == recorded == ("large", "warm", False, b"3") and report.exact
    (said,) = report.changes
    assert said.endswith("SHOP_MODEL, SHOP_TONE, SHOP_DEBUG") and "--env" in said and "cold" not in said
    assert replay(trace, agent, env={"SHOP_MODEL": "small"})[0][:2] == ("small", "warm")
    assert "SHOP_MODEL" not in os.environ
    monkeypatch.setenv("OTEL_REPLAY_ENV", "SHOP_T*")
    assert replay(trace, agent)[0][:2] == ("large", "cold")


def test_what_runs_for_real_obeys_this_machines_switches(monkeypatch):
    @otel_replay.tool
    def pay(dry_run):
        return dry_run, os.getenv("SHOP_STAGE")

    def agent():
        return pay(os.getenv("SHOP_DRY_RUN")), os.getenv("SHOP_STAGE")

    monkeypatch.setenv("SHOP_STAGE", "prod")
    trace, recorded = record(agent)
    monkeypatch.setenv("SHOP_STAGE", "test"), monkeypatch.setenv("SHOP_DRY_RUN", "1")
    assert replay(trace, agent)[0] == recorded
    result, report = replay(trace, agent, fork_at=1, live="*")
    assert result == (("1", "test"), "prod")
    assert any("obeys" in said and said.endswith("SHOP_DRY_RUN, SHOP_STAGE") for said in report.changes)


def test_going_through_the_environment_records_none_of_it_and_shows_none_of_the_tape(monkeypatch):
    def agent():
        whole = [
            os.environ.copy(),
            dict(os.environ),
            {**os.environ},
            dict(os.environ.items()),
            os.environ | {},
        ]
        whole.append({name: os.environ[name] for name in os.environ})
        return os.environ["SHOP_NAMED"], {each.get("SHOP_NAMED") for each in whole}

    monkeypatch.setenv("SHOP_NAMED", "yes"), monkeypatch.setenv("SHOP_UNREAD", "private")
    trace, _ = record(agent)
    assert b"SHOP_NAMED" in variables(trace) and b"SHOP_UNREAD" not in variables(trace)
    monkeypatch.delenv("SHOP_NAMED")
    assert replay(trace, agent)[0] == ("yes", {None})


def test_a_secret_is_this_machines_or_a_placeholder_and_what_is_only_named_after_one_is_kept(monkeypatch):
    given = {
        "SHOP_API_KEY": KEY,
        "SHOP_DB_PASSWORD": PASSWORD,
        "SHOP_DB": f"postgresql://shop:{PASSWORD}@db.internal:5432/shop",
        "SHOP_API_KEYS": f"{KEY}a:acme,{KEY}b:globex",
        "SHOP_HMAC": "9f8e7d6c5b4a39281706f5e4",
        "ACCESS_TOKEN_EXPIRE_MINUTES": "30",
    }

    def agent():
        return [os.environ[name] for name in given]

    for name, value in given.items():
        monkeypatch.setenv(name, value)
    trace, _ = record(agent)
    assert not any(secret.encode() in variables(trace) for secret in (KEY, PASSWORD, given["SHOP_HMAC"]))
    for name in given:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SHOP_API_KEY", "mine")
    result, report = replay(trace, agent)
    assert report.exact and result == [
        "mine",
        "__REDACTED_SHOP_DB_PASSWORD__",
        "postgresql://shop:__REDACTED_SHOP_DB_PASSWORD__@db.internal:5432/shop",
        "__REDACTED_SHOP_API_KEYS_1__:acme,__REDACTED_SHOP_API_KEYS_2__:globex",
        "__REDACTED_SHOP_HMAC__",
        "30",
    ]


def test_a_variable_that_an_earlier_run_read_is_on_a_later_tape(monkeypatch):
    cache = {}

    def agent():
        return cache.get("model") or cache.setdefault("model", os.environ["SHOP_LAZY"])

    monkeypatch.setenv("SHOP_LAZY", "large")
    record(agent)
    trace, _ = record(agent)
    cache.clear(), monkeypatch.delenv("SHOP_LAZY")
    result, report = replay(trace, agent)
    assert result == "large" and report.exact


def test_a_default_that_the_program_sets_itself_is_no_difference(monkeypatch):
    def agent():
        return os.environ.setdefault("SHOP_SETTINGS_MODULE", "shop.settings")

    monkeypatch.setenv("SHOP_SETTINGS_MODULE", "shop.settings")
    trace, recorded = record(agent)
    monkeypatch.delenv("SHOP_SETTINGS_MODULE")
    result, report = replay(trace, agent)
    assert result == recorded and report.exact and "SHOP_SETTINGS_MODULE" not in str(report)


def test_writes_are_seen_by_later_reads_and_a_tapes_value_stays_out_of_the_real_environment(monkeypatch):
    @otel_replay.tool
    def advance():
        os.environ["SHOP_STAGE"] = "two"

    def agent():
        stages = [os.getenv("SHOP_STAGE"), advance(), os.getenv("SHOP_STAGE")]
        os.environ["SHOP_COPY"] = f"{os.environ['SHOP_FLAGS']} -v"
        os.environ["SHOP_PLAIN"] = "plain"
        return stages, os.environ["SHOP_COPY"], os.environ.pop("SHOP_FLAGS"), os.getenv("SHOP_FLAGS")

    names = ("SHOP_STAGE", "SHOP_COPY", "SHOP_PLAIN", "SHOP_FLAGS")
    for name in names:
        monkeypatch.setenv(name, "one")
    trace, recorded = record(agent)
    for name in names:
        os.environ.pop(name, None)
    assert replay(trace, agent)[0] == recorded == (["one", None, "two"], "one -v", "one", None)
    assert [name for name in names if name in os.environ] == ["SHOP_PLAIN"]


def test_what_steers_python_or_a_proxy_stays_this_machines(monkeypatch):
    names = ("PYTHONBREAKPOINT", "LD_PRELOAD", "NO_PROXY", "OTEL_SERVICE_NAME", "COLUMNS")
    for name in names:
        monkeypatch.setenv(name, "0")
    trace, _ = record(lambda: [os.getenv(name) for name in names])
    for name in names:
        monkeypatch.delenv(name)
    assert replay(trace, lambda: {os.getenv(name) for name in names})[0] == {None}


def test_malformed_variables_on_a_tape_are_read_from_this_machine(monkeypatch):
    monkeypatch.setenv("SHOP_ODD", "here")
    tape = otel_replay.load(record(lambda: os.getenv("SHOP_ODD"))[0])
    for content in (b"[1]", b"{", b'{"SHOP_ODD": 3}', b'{"SHOP_ODD": "a\\u0000"}'):
        for found in tape.inputs:
            found.content = content
        result, report = replay(tape, lambda: os.getenv("SHOP_ODD"))
        assert result == "here" and report.exact and "no value" in report.changes[0]


SERVICE = """
    import os, httpx
    MODEL, URL = os.environ["SHOP_MODEL"], os.environ["SHOP_GATEWAY"]
    KEY = os.environ["SHOP_API_KEY"]

    import otel_replay
    otel_replay.instrument(exclude=os.getenv("REPLAY_EXCLUDE", "").split())

    def ask(text):
        body = {"model": MODEL, "messages": [{"role": "user", "content": text}]}
        headers = {"authorization": f"Bearer {KEY}"}
        answer = httpx.post(f"{URL}/v1/chat/completions", json=body, headers=headers)
        return answer.json()["choices"][0]["message"]["content"]

    def main():
        return ask("one"), ask("two")

    if __name__ == "__main__":
        with otel_replay.record() as run:
            print(*main(), sep="\\n")
        print(run.trace_id, file=__import__("sys").stderr)
"""


@pytest.fixture
def service(tmp_path):
    """A project, the trace of a run whose variables were read before `instrument()`, and its server."""
    with Provider() as production, refusing_proxy() as proxy:
        project = Project(tmp_path, **proxy)
        project.write("agent.py", SERVICE)
        project.settings_in_production = {
            "SHOP_MODEL": "large",
            "SHOP_GATEWAY": production.url,
            "SHOP_API_KEY": KEY,
        }
        done = project.python("agent.py", **project.settings_in_production)
        yield project, done, production


def test_a_program_that_read_its_variables_before_instrument_replays_without_them(service):
    project, done, production = service
    again = project.cli("replay", done.trace, SHOP_MODEL="small")
    assert again.stdout == done.stdout and "exactly" in again.stderr and len(production.requests) == 2
    assert "--env NAME=VALUE" in again.stderr and "SHOP_MODEL" in again.stderr


def test_a_fork_never_goes_to_the_tapes_server(service):
    project, done, production = service
    refused = project.cli("replay", done.trace, "--fork-at", 2, status=3, SHOP_API_KEY="mine")
    assert "--env SHOP_GATEWAY=" in refused.stderr
    with Provider() as own:
        forked = project.cli("replay", done.trace, "--fork-at", 2, SHOP_API_KEY="mine", SHOP_GATEWAY=own.url)
        (request,) = own.requests
    assert request.json["model"] == "large" and request.headers["authorization"] == "Bearer mine"
    assert forked.stdout.splitlines()[0] == done.stdout.splitlines()[0] and len(production.requests) == 2
    assert project.cli("replay", "last").stdout == forked.stdout


def test_a_tape_recorded_without_variables_reads_this_machines(service):
    project, _, _ = service
    done = project.python("agent.py", REPLAY_EXCLUDE="environment", **project.settings_in_production)
    assert not variables(done.trace)
    changed = project.cli(
        "replay", done.trace, status=3, **project.settings_in_production | {"SHOP_MODEL": "small"}
    )
    assert "small" in changed.stderr
