"""`otel-replay run --verify` replays at once, repeats nothing, and says what stands in the way."""

import signal
import subprocess
import sys
import time

import pexpect
import psutil
import pytest

AGENT = """
import sys
from lib import ask, delete

print(ask(input()), delete("rows"))
print("otel-replay: a warning of the program's own", end="", file=sys.stderr)
sys.exit(int(sys.argv[1]))
"""
VERIFY = [sys.executable, "-m", "otel_replay", "run", "--verify", "--"]


@pytest.mark.parametrize("status", [0, 7])
def test_an_exact_run_keeps_its_status_input_and_output_and_nothing_happens_twice(project, status):
    project.write("agent.py", AGENT)

    done = project.run([*VERIFY, "python", "agent.py", status], input="Hello\n", status=status)

    assert done.stderr.endswith(f"Verified. Replayed {done.trace} exactly: 3 of 3 steps from the tape.\n")
    assert len(done.stdout.splitlines()) == done.stderr.count("a warning") == 1
    assert project.effects() == (1, 1)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("print(os.urandom(4).hex())", "standard output"),
        ("ask(os.urandom(4).hex())", "diverged at step 1"),
        ("socket.create_connection(('127.0.0.1', int(sys.argv[1]))).close()", "@otel_replay.tool"),
    ],
)
def test_what_stands_in_the_way_is_listed_and_the_status_is_3(project, line, said):
    project.write("agent.py", f"import os, socket, sys\nfrom lib import ask\n{line}")
    port = project.provider.env["OPENAI_BASE_URL"].rpartition(":")[2].partition("/")[0]

    done = project.run([*VERIFY, "python", "agent.py", port], status=3)

    assert said in done.stderr.partition("does not replay as it was recorded")[2]
    assert "exactly" not in done.stderr


def test_each_python_of_a_script_is_verified_and_the_script_is_not_run_again(project):
    project.write("good.py", "from lib import delete\ndelete('rows')")
    project.write("killed.py", "import os\nfrom lib import delete\ndelete('more')\nos.kill(os.getpid(), 9)")
    project.write("job.sh", "#!/bin/sh\necho once >> ran.txt\npython killed.py\npython good.py\n")

    done = project.run([*VERIFY, "./job.sh"], status=3)

    assert done.stderr.count("Verified.") == done.stderr.count("never closed") == 1
    assert (project.folder / "ran.txt").read_text() == "once\n"
    assert project.effects() == (0, 2)


def test_a_killed_program_is_not_replayed_and_the_command_ends_as_it_did(project):
    done = project.run([*VERIFY, "python", "-c", "import os; os.kill(os.getpid(), 9)"], status=-9)

    assert "Not verified: the program was stopped by a signal" in done.stderr


def test_a_terminal_stays_the_programs_and_ctrl_c_leaves_the_run_unverified(project):
    project.write(
        "agent.py",
        """
        import os, sys, time
        try:
            print("terminal", sys.stdout.isatty(), os.get_terminal_size().columns, flush=True)
            time.sleep(float(sys.argv[1]))
        except KeyboardInterrupt:
            pass
        """,
    )
    for seconds, said, status in ("0", "Verified.", 0), ("60", "Not verified", 3):
        command, options = [*VERIFY[1:], "python", "agent.py", seconds], {"dimensions": (24, 93)}
        with pexpect.spawn(VERIFY[0], command, cwd=project.folder, env=project.environ(), **options) as shell:
            shell.expect_exact("terminal True 93")
            if status:
                shell.sendintr()
            rest = shell.read().decode()
            assert said in rest and "terminal" not in rest
            assert shell.wait() == status


def test_a_signal_during_the_replay_ends_both(project):
    source = """
        import os, time
        from otel_replay.boundary import replaying
        while replaying():
            time.sleep(1)
        """
    project.write("agent.py", source)
    with project.start([*VERIFY, "python", "agent.py"], stderr=subprocess.PIPE, text=True) as process:
        verifier = psutil.Process(process.pid)
        next(line for line in process.stderr if "recorded." in line)
        while len(replay := verifier.children(recursive=True)) < 2:
            time.sleep(0.05)
        process.terminate()
        assert "Not verified: the replay was interrupted" in process.stderr.read()

    assert process.returncode == -signal.SIGTERM
    assert psutil.wait_procs(replay, timeout=30)[1] == []
