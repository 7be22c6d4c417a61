import json
import re
import socket
import subprocess
from pathlib import Path

import pytest

from support.envs import env_for, python_for
from support.provider import Provider, answer, example, next_calls

PROGRAMS = Path(__file__).parent / "programs"


def model(request):
    """Calls each offered tool, then answers. Also speaks the text protocols of smolagents and CrewAI."""
    if not request.path.endswith(("/completions", "/responses")):
        return None
    body = request.json
    history = json.dumps(body.get("messages") or body.get("input"))
    if script := re.findall(r"SAY\((.*?)\)YAS", history):
        lines = json.loads(f'"{script[0]}"').split("||")
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return answer(request, text=lines[min(turn, len(lines) - 1)])
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    calls = next_calls(request)
    if "Do it all at once." in history and calls and calls[0][0] == tools[0]["name"]:
        calls = [(tool["name"], example(tool["parameters"])) for tool in tools if "final" not in tool["name"]]
    # smolagents shows the model its earlier calls as text.
    if "Calling tools:" in history or (calls and calls[0][0] == "final_answer"):
        left = [tool for tool in tools if f"'name': '{tool['name']}'" not in history]
        left.sort(key=lambda tool: tool["name"] == "final_answer")
        calls = [(left[0]["name"], example(left[0]["parameters"]))]
    known = {"to_agent": "clerk", "coworker": "clerk"}
    calls = [(name, {key: known.get(key, value) for key, value in args.items()}) for name, args in calls]
    return answer(request, calls=calls)


class Program:
    """A module of agents in programs/. One process records them and another, with no key, replays."""

    def __init__(self, env, module, folder, provider, **settings):
        self.env, self.folder, self.provider, self.recordings = env, folder, provider, {}
        environ = env_for(
            env,
            OTEL_REPLAY_STORE=folder / "store",
            OTEL_REPLAY_FAULTS="raise",
            OPENAI_BASE_URL=provider.env["OPENAI_BASE_URL"],
            OPENAI_API_BASE=provider.env["OPENAI_BASE_URL"],
            PROVIDER_URL=provider.url,
            PYTHONHASHSEED=7,
            HOME=folder,
            CREWAI_PLUS_URL=provider.url,
            CREWAI_TESTING="true",
            HF_HUB_OFFLINE=1,
            **settings,
        )
        environ.pop("OPENAI_API_KEY", None)
        command = [python_for(env), PROGRAMS / "drive.py", module, folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
        key = {"OPENAI_API_KEY": provider.env["OPENAI_API_KEY"]}
        (home := folder / "laptop").mkdir()
        # One imports the framework before `instrument()`, and the other after.
        self.recorder = subprocess.Popen(command, env=environ | key, **pipes)
        self.player = subprocess.Popen(
            command, env=environ | {"INSTRUMENT_FIRST": "1", "HOME": str(home)}, **pipes
        )

    def close(self):
        for process in (self.recorder, self.player):
            process.communicate(timeout=60)

    def _ask(self, process, name, mode, output):
        output.unlink(missing_ok=True)
        print(json.dumps([name, mode, str(output)]), file=process.stdin, flush=True)
        assert "finished\n" in process.stdout, "the driver died"
        self.printed = (self.folder / f"{name}.out").read_text()
        assert output.exists(), self.printed
        return json.loads(output.read_text())

    def record(self, name):
        if name not in self.recordings:
            self.recordings[name] = self._ask(self.recorder, name, "record", self.folder / f"{name}.record")
        return self.recordings[name]["warm"]

    def steps(self, name):
        return [label for label, _, _ in self.record(name)["steps"]]

    def replay(self, name, **options):
        """Replay the warm recording with these options; `env` sets variables first."""
        self.record(name)
        return self._ask(self.player, name, json.dumps(options), self.folder / f"{name}.replay")

    def steps_into(self, name, tool):
        """A sub-agent's steps are children of its tool, and stepping into that runs it against them."""
        recorded = self.record(name)
        parent = self.steps(name).index(f"tool {tool}") + 1
        assert ["tool stock", parent, False] in recorded["steps"]
        sent = len(self.provider.requests)
        replayed = self.replay(name, step_into=[tool])
        assert (replayed["error"], replayed["acts"], len(self.provider.requests)) == (None, [], sent)
        assert replayed["result"] == recorded["result"]
        assert replayed["exact"], replayed["report"]

    def diverges(self, name):
        """Given another agent's tape, the framework lets the error out and nothing waits forever."""
        replayed = self.replay(name, trace=self.record("marked")["trace"])
        assert "Replay diverged at step 1" in replayed["error"]
        assert replayed["acts"] == []

    def keeps_telemetry_off_the_tape(self, name):
        before = len(self.provider.requests)
        labels = self.steps(name)
        assert any(
            sent.method != "GET" and "model" not in sent.json for sent in self.provider.requests[before:]
        )
        assert set(labels) == {"chat gpt-4o", "tool stock"}
        self.replays_exactly(name)

    def replays_exactly(self, name):
        """Check all that a replay promises, warm against cold and cold against warm."""
        recorded = self.record(name)
        assert recorded["acts"], f"no tool ran: {recorded}"
        sent = len(self.provider.requests)
        for which, replayed in self._ask(self.player, name, "replay", self.folder / f"{name}.replay").items():
            assert not replayed["error"], f"{which}: {replayed['error']}"
            assert replayed["acts"] == []
            assert replayed["result"].split() == self.recordings[name][which]["result"].split(), replayed[
                "report"
            ]
            assert replayed["exact"], f"{which}: {replayed['report']}"
        assert len(self.provider.requests) == sent
        return recorded


@pytest.fixture(scope="module")
def program(request, tmp_path_factory):
    """The test module's `PROGRAM`: an environment and a module. It may also have a `model` of its own."""

    def handle(sent):
        reply = getattr(request.module, "model", lambda _: None)(sent) or model(sent)
        if reply:
            # Frameworks keep one connection pool for all event loops, and each scenario has a new loop.
            reply.headers["connection"] = "close"
        return reply

    with Provider(handle) as provider, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        proxies = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
        where = getattr(request, "param", None) or request.module.PROGRAM
        program = Program(*where, tmp_path_factory.mktemp("program"), provider, **proxies)
        yield program
        program.close()
