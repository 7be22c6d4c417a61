"""Published coding agents, unchanged, are recorded at their work and replayed where that work is not."""

import json
import time
from types import SimpleNamespace

import pytest

from support.programs import Project, refusing_proxy
from support.provider import Provider, answer
from support.terminal import at_terminal

pytestmark = pytest.mark.full

TASK = "Make the tests pass, and delete the old code."
WORK = {
    "prices.py": "def total(prices):\n    return sum(prices) + 1\n",
    "legacy.py": "def old_total(prices):\n    return 0\n",
    "cart.py": "from prices import total\n\n\ndef checkout(cart):\n    return total(cart.values())\n",
    "test_cart.py": """
        import unittest

        from cart import checkout


        class Checkout(unittest.TestCase):
            def test_total(self):
                self.assertEqual(checkout({"tea": 2, "pot": 3}), 5)
        """,
}
EDIT = "prices.py\n```\n<<<<<<< SEARCH\n    return {}\n=======\n    return {}\n>>>>>>> REPLACE\n```\n"
RUN_TESTS = "python -B -m unittest"
AIDER = ["aider", "--model=openai/gpt-4o", "--weak-model=openai/gpt-4o", "--auto-test"]
AIDER += ["--test-cmd", RUN_TESTS]


def contents(*folders):
    """All that is in the folders, with the time of each entry's last change."""
    paths = [path for folder in folders for path in [folder, *folder.rglob("*")]]
    return {path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in paths}


def machine(root, environment, settings):
    """A working folder and a home folder, both empty."""
    (root / "home").mkdir(parents=True)
    elsewhere = dict.fromkeys(f"XDG_{kind}_HOME" for kind in ("CACHE", "CONFIG", "DATA", "STATE"))
    return Project(root / "work", environment, HOME=root / "home", **elsewhere, **settings)


def recorded(root, environment, command, script, prepare, typed=()):
    """Has the agent do the task under `otel-replay run`, with `script` as its model.

    With `typed`, a person works with it at a terminal.
    """
    with refusing_proxy() as proxy, Provider(script) as provider:
        project = machine(root / "first", environment, proxy | {"OTEL_REPLAY_STORE": root / "store"})
        laptop = machine(root / "second", environment, proxy | {"OTEL_REPLAY_STORE": root / "other"})
        for name, text in WORK.items():
            project.write(name, text)
        run, env = ["run", "--", *command], provider.env | prepare(project)
        shown = at_terminal(project, run, typed, **env) if typed else project.cli(*run, **env).stdout
        project.cli("export", "last", "-o", root / "run.jsonl")
        yield SimpleNamespace(
            project=project,
            laptop=laptop,
            file=root / "run.jsonl",
            command=command,
            shown=shown,
            provider=provider,
        )


def mini_model(request):
    commands = [
        "ls",
        "cat prices.py",
        RUN_TESTS,
        "sed -i.bak 's/ + 1//' prices.py",
        "rm legacy.py prices.py.bak",
        RUN_TESTS,
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
    ]
    turn = sum(message["role"] == "assistant" for message in request.json["messages"])
    return answer(request, f"Step {turn + 1}.", [("bash", {"command": commands[turn]})])


@pytest.fixture(scope="module")
def mini(tmp_path_factory):
    command = ["mini", "--model", "openai/gpt-4o", "--yolo", "--exit-immediately", "--task", TASK]
    root = tmp_path_factory.mktemp("mini")
    yield from recorded(root, "mini-swe-agent", command, mini_model, lambda _: {"MSWEA_CONFIGURED": "true"})


def aider_model(request):
    """Asks for a file that the repository's map shows, gets its edit wrong, and mends that."""
    said = json.dumps(request.json["messages"])
    if "commit message" in said:
        return answer(request, "fix: Correct the total")
    if "AssertionError" in said:
        return answer(request, EDIT.format("sum(prices) - 1", "sum(prices)"))
    if "sum(prices) + 1" in said:
        return answer(request, EDIT.format("sum(prices) + 1", "sum(prices) - 1"))
    time.sleep(1)  # long enough for its spinner to show
    return answer(request, "Please add prices.py to the chat.")


def prepare_aider(project):
    # Without a model's figures at hand, aider downloads them.
    figures = {"max_input_tokens": 128_000, "litellm_provider": "openai", "mode": "chat"}
    project.write(".aider.model.metadata.json", json.dumps({"openai/gpt-4o": figures}))
    project.write("session.txt", "/ls\n/git rm legacy.py\n")
    project.sh(
        "git init -q && git config user.name Ada && git config user.email ada@example.com"
        " && git add . && git commit -qm Begin"
    )
    return {"SHELL": "/bin/sh"}


@pytest.fixture(scope="module")
def aider(tmp_path_factory):
    command = [*AIDER, "--yes-always", "--load", "session.txt", "--message", TASK]
    yield from recorded(tmp_path_factory.mktemp("aider"), "aider", command, aider_model, prepare_aider)


@pytest.fixture(scope="module")
def aider_at_a_terminal(tmp_path_factory):
    """Here it asks through prompt_toolkit, draws a spinner, and runs the tests through pexpect."""
    lines = ["/git rm legacy.py", TASK, "y", "y", "/exit"]  # it asks to add a file, and to mend the tests
    typed = [("\x1b[?2004h", f"{line}\r") for line in lines]  # each prompt starts by allowing pastes
    root = tmp_path_factory.mktemp("terminal")
    yield from recorded(root, "aider", [*AIDER, "--no-gitignore"], aider_model, prepare_aider, typed)


@pytest.fixture(scope="module", params=["mini", "aider", "aider_at_a_terminal"])
def agent(request):
    return request.getfixturevalue(request.param)


def test_the_agent_does_its_work_while_it_is_recorded(agent):
    folder = agent.project.folder
    assert (folder / "prices.py").read_text() == "def total(prices):\n    return sum(prices)\n"
    assert not (folder / "legacy.py").exists()
    assert "FAILED (failures=1)" in agent.shown and "OK" in agent.shown


def test_aider_maps_the_repository_and_commits(aider):
    assert "def checkout(cart)" in aider.provider.requests[0].body.decode()
    assert aider.project.sh("git log --format=%s").stdout.count("Correct the total") == 2


@pytest.mark.parametrize("place", ["as it left it", "with nothing of the work"])
def test_it_replays_exactly_and_changes_nothing(agent, place):
    roots = [each.folder.parent for each in (agent.project, agent.laptop)]
    before, asked = contents(*roots), len(agent.provider.requests)
    if place == "as it left it":
        replayed = agent.project.cli("replay", "last")
    else:
        replayed = agent.laptop.cli("replay", agent.file, "--", *agent.command)
    assert "exactly" in replayed.stderr, replayed.stderr
    assert contents(*roots) == before
    assert len(agent.provider.requests) == asked
