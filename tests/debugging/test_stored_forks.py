"""A fork in the user's own store replays from its id alone."""

import sys

from support.scripted import Script

AGENT = """
import otel_replay
from lib import ask

@otel_replay.record("greet")
def greet(name="Ann"):
    return ask(f"Greet {name}")

if __name__ == "__main__":
    greet("Ann")
    greet("Bob")
"""


def test_a_fork_that_names_the_former_entry_module_replays(project, store):
    project.write("agent.py", "def main():\n    print('the agent ran')")
    fork = Script(
        command=[sys.executable, "-m", "otel_replay.cli.entry", "agent:main"],
        directory=str(project.folder),
        forked_from="a" * 32,
    )
    trace = fork.close(relaunch=b"true").save(store)

    done = project.sh(f"otel-replay replay {trace}")

    assert done.stdout == "the agent ran\n" and "exactly" in done.stderr


def test_a_fork_of_a_scripts_later_run_does_not_wait_for_the_earlier_ones(project):
    project.write("agent.py", AGENT)
    project.sh("python agent.py")
    fork = project.sh("otel-replay replay last --fork-at 1 --entry agent:greet").trace

    assert "exactly" in project.sh(f"otel-replay replay {fork}").stderr
    assert project.effects() == (3, 0)
