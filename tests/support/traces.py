"""Recording an agent through a pipeline, and replaying it on what is in effect another machine."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from support.envs import ROOT
from support.programs import Project
from support.provider import Provider

AGENT = ROOT / "tests" / "pipelines" / "agent.py"
CLI = [sys.executable, "-c", "from otel_replay._cli import main; main()"]


def run(command, folder, env=None):
    """Run in `folder`, with a store of its own there and none of the test's OpenTelemetry settings."""
    ours = ("OTEL_REPLAY_FAULTS", "OTEL_REPLAY_ENV")
    unset = {name: None for name in os.environ if name.startswith("OTEL_") and name not in ours}
    project = Project(folder, **unset | {"OTEL_REPLAY_STORE": folder / "store"})
    return project.run(command, status=None, **env or {})


def contents(tape):
    """All that a replay takes from a tape."""
    steps = [
        (s.number, s.kind, s.name, s.target, s.body, s.parts, s.ending, s.error, s.positions) for s in tape
    ]
    return steps, tape.reads, tape.sync_points, tape.notes, tape.outcome


@dataclass
class Recording:
    trace_id: str
    output: str
    arguments: tuple
    folder: Path

    @property
    def file(self):
        """The run as the recording machine's store has it."""
        [file] = (self.folder / "store").glob(f"*{self.trace_id}*")
        return file

    def assert_replays(self, *names, env=None):
        """`otel-replay replay NAMES` gives the same output, with no request sent and no tool run."""
        folder = self.folder.with_name(f"{self.folder.name}-replay")
        with Provider() as provider:
            command = [*CLI, "replay", *names, "--", sys.executable, AGENT, *self.arguments]
            result = run(command, folder, provider.env | (env or {}))
            assert provider.requests == []
        assert result.returncode == ("fail" in self.arguments), result.stderr
        assert result.stdout == self.output
        assert "not exact" not in result.stderr
        assert not (folder / "refunds.log").exists()


def record_agent(folder, env=None, *arguments):
    arguments = arguments or ("openai",)
    with Provider() as provider:
        result = run([sys.executable, AGENT, *arguments], folder, provider.env | (env or {}))
        assert len(provider.requests) == 2, result.stderr
    assert result.returncode == ("fail" in arguments), result.stderr
    assert (folder / "refunds.log").exists()
    return Recording(re.search("trace ([0-9a-f]{32})", result.stderr)[1], result.stdout, arguments, folder)
