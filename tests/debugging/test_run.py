"""`otel-replay run`, and the ways in which a program may be started."""

import os
import signal
import subprocess
import sys

import pytest

import otel_replay
from otel_replay._cli import commands

AGENT = """
import sys, time, uuid
from lib import ask, delete

def main():
    print(ask(f"{time.time()} {uuid.uuid4()} {set('abcdefghijkl')} {sys.argv[1:]}"), delete("rows"))

if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize(
    "command",
    [
        "python agent.py 'a b' -S",
        "python -m agent",
        "./console-script",
        "uv run --offline --no-project agent.py",
    ],
)
def test_a_program_is_recorded_unchanged_and_replays_from_anywhere(project, command):
    project.write("agent.py", AGENT)
    project.write("console-script", f"#!{sys.executable}\nfrom agent import main\nmain()")

    recorded = project.sh(f"otel-replay run -- {command}", VIRTUAL_ENV=sys.prefix)
    replayed = project.sh(
        f"cd / && env -u OPENAI_API_KEY otel-replay replay {recorded.trace}", VIRTUAL_ENV=sys.prefix
    )

    assert replayed.stdout == recorded.stdout != ""
    assert replayed.stderr.splitlines()[:-1] == [
        f"otel-replay: Replayed {recorded.trace} exactly: 2 of 2 steps from the tape.",
        "  Compared: steps, exit status, standard output, files written, handled exceptions.",
    ]
    assert project.effects() == (1, 1)


def test_a_shell_script_is_recorded_and_its_own_effects_are_repeated_only_if_it_is_named(project):
    project.write("agent.py", AGENT)
    project.write(
        "job.sh", "#!/bin/sh\necho mailed >> mail.txt\npython -c pass\npython agent.py\npython -c pass\n"
    )

    recorded = project.sh("otel-replay run -- ./job.sh")
    alone = project.sh("otel-replay replay last")
    assert alone.stdout == recorded.stdout and "without the script" in alone.stderr
    assert (project.folder / "mail.txt").read_text() == "mailed\n"

    through = project.sh("otel-replay replay last -- ./job.sh")
    assert through.stdout == recorded.stdout and "exactly" in through.stderr
    project.edit("agent.py", '"rows"', '"tables"')
    project.sh("otel-replay replay last -- ./job.sh", status=3)
    assert project.effects() == (1, 1)


def test_the_program_keeps_its_sitecustomize_and_its_children_are_left_alone(project, store):
    project.write("site/sitecustomize.py", "MINE = True")
    project.write(
        "agent.py",
        """
        import os, sitecustomize, subprocess, sys
        print(sitecustomize.MINE, os.environ["PYTHONPATH"], [entry for entry in sys.path if "boot" in entry])
        sys.stdout.flush()
        subprocess.run([sys.executable, "-c", "import sys; print('otel_replay' in sys.modules)"])
        """,
    )

    assert project.sh("otel-replay run -- python agent.py", PYTHONPATH="site").stdout.split() == [
        *("True", "site", "[]", "False")
    ]
    assert len(list(store.iterdir())) == 1


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("raise SystemExit(5)", 5), ("1 / 0", 1)])
def test_the_exit_status_is_the_programs(project, ending, status):
    project.write("agent.py", f"import sys, lib\nprint(lib.ask(input()))\n{ending}")

    recorded = project.sh("otel-replay run -- python agent.py", input="hello\n", status=status)
    replayed = project.sh("otel-replay replay last", status=status)

    assert replayed.stdout == recorded.stdout and "exactly" in replayed.stderr
    assert otel_replay.load(recorded.trace).outcome.failed


@pytest.mark.parametrize("command", ["python agent.py", "env python agent.py"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_its_steps_are_kept(project, command, number):
    project.write("agent.py", "import lib, time\nprint(lib.ask('hi'), flush=True)\ntime.sleep(200)")
    with project.start(
        ["otel-replay", "run", "--", *command.split()],
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(100) == -number

    assert len(otel_replay.load("last")) == 1


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("", "Name the program"),
        ("echo hi", "Nothing was recorded"),
        ("no-such-program", "was not found"),
        ("missing.py", "Did you mean: -- python missing.py"),
        ("python -I lib.py", "ignore PYTHONPATH"),
        ("sh -c 'PYTHONPATH=. python lib.py'", "replaces PYTHONPATH"),
    ],
)
def test_a_command_that_cannot_be_recorded_is_an_error(project, command, said):
    assert said in project.sh(f"otel-replay run -- {command}", status=2).stderr


def test_replay_never_runs_a_program_that_it_cannot_guard(project):
    project.write("agent.py", "with open('deleted.txt', 'a') as log: log.write('rows\\n')")
    project.write("isolated", f"#!{sys.executable} -E\nimport agent")
    project.write("inner.sh", "#!/bin/sh\nexport PYTHONPATH=.\npython agent.py")
    project.write("outer.sh", '#!/bin/sh\n"$(dirname "$0")/inner.sh"')
    project.sh("otel-replay run -- python agent.py && python -m venv --without-pip bare")

    for command in (
        "python -I agent.py",
        "python -uS agent.py",
        "./isolated",
        "./outer.sh",
        f"env -i {sys.executable} agent.py",
        "xargs python agent.py",
        "bare/bin/python agent.py",
        "env PYTHONPATH=. python agent.py",
        "sh -c 'cd . && python -E agent.py'",
        "sh -c true",
    ):
        said = project.sh(f"otel-replay replay last -- {command}", status=2).stderr
        assert said.count("otel-replay: ") == 1, said
    assert project.effects() == (0, 1)


@pytest.mark.parametrize(
    ("script", "safe"),
    [
        ("python -u -W ignore agent.py -I -S", True),
        ("python -m agent -E", True),
        ('PYTHONPATH="src:$PYTHONPATH" python agent.py', True),
        ("# python -I agent.py\npython agent.py", True),
        ("python3.12 -X dev -E agent.py", False),
        ('"$PYTHON" -I agent.py', False),
        ("unset A PYTHONPATH; python agent.py", False),
        ("docker run agent", False),
        ("make run", False),
        ("cd app && A=1 /usr/bin/sudo python agent.py", False),
        ('echo "just make sure"; python agent.py', True),
    ],
)
def test_a_script_is_read_for_what_would_keep_the_replay_out(project, script, safe):
    assert (not commands.hazard([str(project.write("job.sh", f"#!/bin/sh\n{script}\n"))])) == safe


@pytest.mark.parametrize("start", ["python agent.py", "uv run agent.py", "uv run agent", "./job.sh"])
def test_a_prompt_is_not_taken_for_part_of_the_command(project, monkeypatch, start):
    project.write("job.sh", '#!/bin/sh\npython agent.py "$@"\n')
    monkeypatch.chdir(project.folder)

    assert not commands.hazard([*start.split(), "make a list; sudo is like python -I"])


def test_help_imports_neither_the_engine_nor_opentelemetry(project):
    done = project.sh("python -X importtime -m otel_replay --help")

    assert "replay" in done.stdout
    assert "opentelemetry" not in done.stderr and "otel_replay._boundary" not in done.stderr


def test_ctrl_c_in_a_terminal_reaches_the_program_once(project):
    project.write(
        "agent.py",
        """
        import signal, time
        presses = []
        signal.signal(signal.SIGINT, lambda *_: presses.append(1))
        print("ready", flush=True)
        while not presses:
            time.sleep(0.01)
        time.sleep(0.5)
        raise SystemExit(10 + len(presses))
        """,
    )
    keyboard, terminal = os.openpty()
    with project.start(
        ["otel-replay", "run", "--", "env", "python", "agent.py"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: os.close(os.open(os.ttyname(terminal), os.O_RDWR)),  # makes it the controlling one
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(100) == 11
    os.close(keyboard)
    os.close(terminal)
