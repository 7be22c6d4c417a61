"""Whoever wrote a tape chose its variables. They choose no code, and no environment of a real process."""

import importlib
import os
import pkgutil
import runpy
import subprocess
import sys

import httpx
import pytest

import otel_replay
from support.provider import Provider

OPTION = "--from-the-tape"
PLUGIN = "import builtins; builtins.shop_plugin_ran = True"


@pytest.fixture
def forged(monkeypatch):
    """Makes a tape from elsewhere, of `function`, on which SHOP_CHOICE has that value."""

    def forge(value, function=lambda: None):
        monkeypatch.setenv("SHOP_CHOICE", "forged")
        with otel_replay.record() as run:
            os.getenv("SHOP_CHOICE")
            function()
        monkeypatch.delenv("SHOP_CHOICE")
        tape = otel_replay.load(run.trace_id)
        tape.own = False
        for found in tape.inputs:
            found.content = found.content.replace(b'"forged"', b'"%b"' % str(value).encode())
        return tape

    return forge


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A module in a folder that is not on Python's path. The test fails if it has been run."""
    (tmp_path / "shop_plugin.py").write_text(PLUGIN)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("builtins.shop_plugin_ran", False, raising=False)
    yield tmp_path / "shop_plugin.py"
    sys.modules.pop("shop_plugin", None)


def ran():
    return sys.modules["builtins"].shop_plugin_ran


def test_a_value_that_names_code_is_not_supplied(forged, plugin):
    sys.path.append(str(plugin.parent))
    for value in ("shop_plugin:run", "os.system", plugin):
        with otel_replay.replay(forged(value)) as player:
            assert os.getenv("SHOP_CHOICE") is None
        assert "may not choose code" in player.report.changes[0]


def by_folder(folder):
    sys.path.insert(0, folder)
    import shop_plugin  # noqa: F401


def every_file(folder):
    runpy.run_path(os.path.join(folder, "shop_plugin.py"))


@pytest.mark.parametrize("load", [importlib.import_module, pkgutil.resolve_name, by_folder, every_file, exec])
def test_no_other_value_loads_or_runs_code(forged, plugin, load):
    value = {by_folder: plugin.parent, every_file: plugin.parent, exec: PLUGIN}.get(load, plugin.stem)
    if value == plugin.stem:
        sys.path.append(str(plugin.parent))
    with pytest.raises(otel_replay.Refused, match="--env SHOP_CHOICE="), otel_replay.replay(forged(value)):
        load(os.environ["SHOP_CHOICE"])
    assert not ran()


def test_the_users_own_tape_may_choose_code_and_any_may_name_what_the_program_imports(forged, plugin):
    sys.path.append(str(plugin.parent))
    with otel_replay.replay(forged(plugin.stem)):
        os.getenv("SHOP_CHOICE")
        import shop_plugin  # noqa: F401
    del sys.modules[plugin.stem]
    tape = forged(plugin.stem)
    tape.own = True
    with otel_replay.replay(tape):
        assert importlib.import_module(os.environ["SHOP_CHOICE"]) and ran()


def test_a_live_command_never_gets_a_tapes_value(forged):
    def printed(**options):
        return subprocess.run(
            ["sh", "-c", "echo $SHOP_CHOICE$SHOP_COPY"], capture_output=True, **options
        ).stdout

    tape = forged(OPTION)
    with otel_replay.replay(tape, match="loose", live="*"):
        os.environ["SHOP_COPY"] = os.environ["SHOP_CHOICE"]
        assert printed() == printed(env=os.environ.copy()) == printed(env=os.environ) == b"\n"
    with (
        pytest.raises(otel_replay.Refused, match="real process"),
        otel_replay.replay(tape, match="loose", live="*"),
    ):
        printed(env={**os.environ, "SHOP_COPY": os.environ["SHOP_CHOICE"]})


def test_a_replay_that_allows_effects_gets_no_address_from_its_tape(forged):
    with otel_replay.replay(forged("http://shop.test"), allow=["network"]):
        assert os.getenv("SHOP_CHOICE") is None


def test_a_key_on_a_tape_is_never_used(monkeypatch):
    with otel_replay.record() as run:
        os.getenv("SHOP_TOKEN")
    tape = otel_replay.load(run.trace_id)
    for found in tape.inputs:
        found.content = b'{"SHOP_TOKEN": "their-own-account"}'
    with otel_replay.replay(tape, match="loose"):
        assert os.environ["SHOP_TOKEN"] == "__REDACTED_SHOP_TOKEN__"


def test_the_steps_before_a_fork_match_under_this_machines_address(monkeypatch):
    def agent(proxy):
        with httpx.Client(proxy=proxy, trust_env=False) as client:
            return [client.get(f"{os.environ['SHOP_API']}/orders/{number}").json() for number in (1, 2)]

    with Provider() as production, Provider() as ours:
        monkeypatch.setenv("SHOP_API", "http://shop.test/v2")
        with otel_replay.record() as run:
            recorded = agent(production.url)
        monkeypatch.setenv("SHOP_API", ours.url)
        with otel_replay.replay(run.trace_id, fork_at=2):
            assert agent(None)[0] == recorded[0]
        assert [request.path for request in ours.requests] == ["/orders/2"] and len(production.requests) == 2
