import itertools
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import otel_replay
from support.provider import Provider

# It talks through urllib, since a model client takes a second to import.
LIBRARY = """
import json, os, urllib.request
import otel_replay

def ask(prompt):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]

@otel_replay.tool
def delete(what):
    with open("deleted.txt", "a") as log:
        print(what, file=log)
    return os.urandom(4).hex()
"""
PYTEST = """
[pytest]
addopts = -p otel_replay -p asyncio -p anyio -p xdist
asyncio_default_fixture_loop_scope = function
"""


class Project:
    """A user's folder, and a shell in it."""

    def __init__(self, folder, provider, bytecode):
        self.folder = folder
        self.provider = provider
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = os.environ | provider.env | {"PATH": path}
        for name in ("PYTHONHASHSEED", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
            self.env.pop(name, None)
        self.env["PYTHONPYCACHEPREFIX"] = str(bytecode)
        self._clock = itertools.count(10**9)
        # Plugins that other tests' libraries bring take seconds to load.
        self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        self.write("pytest.ini", PYTEST)
        self.write("lib.py", LIBRARY)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(0o755)
        os.utime(path, (next(self._clock),) * 2)  # or bytecode from the same second would pass for it
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def sh(self, command, input="", status=0, **env):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.env | env,
            input=input,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        done.trace = next(iter(re.findall(r"\b[0-9a-f]{32}\b", done.stderr)[-1:]), None)
        return done

    def effects(self):
        """How many model calls and deletions have really happened."""
        log = self.folder / "deleted.txt"
        return len(self.provider.requests), len(log.read_text().splitlines()) if log.exists() else 0


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider
    otel_replay.uninstrument()


@pytest.fixture
def project(tmp_path, tmp_path_factory, store, provider):
    return Project(tmp_path / "project", provider, tmp_path_factory.getbasetemp() / "bytecode")
