"""Commands that a library keeps running, and ends whenever the garbage collector gets to it."""

import pytest

from support.programs import Project

GITPYTHON = """
import gc, subprocess
import git

def last_message():
    cycle = [git.Repo()]  # it reads objects through two `git cat-file` children
    cycle.append(cycle)
    return cycle[0].head.commit.message

gc.disable()
for turn in range(3):
    print(last_message())
    if turn == 0:
        gc.collect()
    subprocess.run(["true"])
kept_until_exit = git.Repo()
print(kept_until_exit.head.commit.tree["notes.txt"].data_stream.read())
"""

WRAPPER = """
class Wrapper:
    def __init__(self, process):
        self.process = process

    def __del__(self):
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait()
"""


@pytest.mark.full
def test_gitpython_replays_whenever_its_repositories_are_collected(tmp_path):
    project = Project(tmp_path / "work", "aider")
    project.write("notes.txt", "tea\n")
    project.sh("git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm Begin")
    project.write("agent.py", GITPYTHON)
    recorded = project.cli("run", "--", "python", "agent.py")
    project.edit("agent.py", "turn == 0", "turn == 2")
    replayed = project.cli("replay", "last")
    assert "exactly" in replayed.stderr and replayed.stdout == recorded.stdout


def test_the_status_of_a_command_that_a_finaliser_ended_replays(tmp_path):
    project = Project(tmp_path)
    project.write("site-packages/wrapper.py", WRAPPER)
    source = """
        import subprocess, sys
        sys.path.append("site-packages")
        from wrapper import Wrapper

        process = subprocess.Popen(["sleep", "60"])
        Wrapper(process)
        print(process.wait())
        """
    project.write("agent.py", source)
    project.cli("run", "--", "python", "agent.py")
    replayed = project.cli("replay", "last")
    assert "exactly" in replayed.stderr and replayed.stdout == "-15\n"
