import os

import pytest

import otel_replay
from support.programs import Project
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


class Workspace(Project):
    """A user's project, with a model, a tool and pytest, and with otel-replay installed."""

    def __init__(self, folder, provider):
        super().__init__(
            folder,
            PYTHONPATH=os.environ.get("PYTHONPATH"),
            PYTHONHASHSEED=None,
            PYTHONUNBUFFERED=None,
            PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,  # plugins that other tests' libraries bring take seconds
        )
        self.provider = provider
        self.write("pytest.ini", PYTEST)
        self.write("lib.py", LIBRARY)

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
def project(tmp_path, store, provider):
    return Workspace(tmp_path / "project", provider)
