"""Records each story of a module under programs/ as a run of its own, and replays all in a fresh process."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import otel_replay
from support.envs import QUIET, ROOT, env_for, python_for


@dataclass
class Stories:
    """Each mode gives, by story, its `result` or `error`, and on replay whether it was `exact`."""

    program: str
    provider: object
    folder: Path
    keys: dict
    environment: str = ""
    names: tuple = ()  # all of them, if empty
    settings: dict = field(default_factory=dict)
    logs: dict = field(default_factory=dict)  # what the first run of each mode wrote to stderr

    def run(self, mode, *names, **settings):
        python = python_for(self.environment) if self.environment else sys.executable
        base = env_for(self.environment) if self.environment else os.environ | QUIET
        ours = {
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests"])),
            "HOME": str(self.folder),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "https_proxy": self.provider.url,
            "no_proxy": "127.0.0.1",
            "OTEL_REPLAY_STORE": str(self.folder / "store"),
            "PROVIDER": self.provider.url,
        }
        done = subprocess.run(
            [python, "-m", "clients.runner", self.program, mode, *(names or self.names)],
            env={name: value for name, value in base.items() if not name.endswith(("_KEY", "_TOKEN"))}
            | ours
            | self.settings
            | settings,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.logs.setdefault(mode, done.stderr)
        assert done.returncode == 0, done.stderr
        return json.loads((self.folder / f"{mode}.json").read_text())

    @cached_property
    def plain(self):
        return self.run("plain", **self.keys)

    @cached_property
    def recorded(self):
        return self.run("record", **self.keys)

    @cached_property
    def replayed(self):
        return self.replay()

    def replay(self, *names, **settings):
        assert self.recorded
        before = len(self.provider.requests)
        found = self.run("replay", *names, **settings)
        assert [request.path for request in self.provider.requests[before:]] == []
        return found

    def tape(self, name):
        return otel_replay.load(self.recorded[name]["trace"], source=self.folder / "store")

    def replays_exactly(self, name, replayed=None):
        """Check that it does, and return what the function returned."""
        recorded, replayed = self.recorded[name], (replayed or self.replayed)[name]
        assert "error" not in recorded, recorded["error"]
        assert "error" not in replayed, replayed["error"]
        assert replayed["result"] == recorded["result"]
        assert replayed["exact"], replayed["report"]
        assert replayed["tools_run"] == 0
        return recorded["result"]
