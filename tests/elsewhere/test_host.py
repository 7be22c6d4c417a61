"""A run that describes its machine replays on another."""

import json
import os
import signal
import socket
import subprocess
import sys

import otel_replay
from support.programs import Project

AGENT = """
    import getpass, json, logging, multiprocessing, os, platform, signal, socket, sys
    from os import getpid
    from pathlib import Path
    import otel_replay

    REAL = float(getpid())

    def main():
        signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
        os.kill(os.getpid(), signal.SIGUSR1)
        told = {
            "host": [socket.gethostname(), platform.node(), os.uname().nodename, platform.uname().node],
            "system": [platform.system(), os.cpu_count(), multiprocessing.cpu_count()],
            "user": getpass.getuser(),
            "pid": getpid(),
            "machinery": logging.makeLogRecord({}).process == REAL,
        }
        print(json.dumps(told))

    if sys.argv[1:]:
        tape = otel_replay.load(sys.argv[1])
        for found in tape.inputs:
            for old, new in json.loads(sys.argv[2]).items():
                found.content = found.content.replace(old.encode(), new.encode())
    with otel_replay.replay(tape) if sys.argv[1:] else otel_replay.record() as run:
        main()
    print(run.trace_id, file=sys.stderr)
"""


def test_the_program_is_told_the_recorded_machine_and_signals_only_itself(tmp_path):
    project = Project(tmp_path)
    project.write("agent.py", AGENT)
    done = project.python("agent.py", LOGNAME="deploy")
    recorded = json.loads(done.stdout.splitlines()[1])
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        edits = {socket.gethostname(): "prod-7", f'"{recorded["pid"]}"': f'"{stranger.pid}"'}
        edits |= {os.uname().sysname: "Plan9", f'"{os.cpu_count()}"': '"96"'}
        again = project.python("agent.py", done.trace, json.dumps(edits), LOGNAME="me")
        stranger.communicate(b"\n")
    assert stranger.returncode != -signal.SIGUSR1 and again.stdout.startswith("signalled")
    assert json.loads(again.stdout.splitlines()[1]) == {
        "host": ["prod-7"] * 4,
        "system": ["Plan9", 96, 96],
        "user": "deploy",
        "pid": stranger.pid,
        "machinery": True,
    }


FOLDERS = """
    import os, platform, socket, subprocess, sys, otel_replay
    from pathlib import Path

    def main():
        sys.path.insert(0, os.path.join(os.getcwd(), "lib"))
        import helper
        print(os.getcwd(), Path.home(), os.path.expanduser("~/x"), os.environ["HOME"], Path("a").resolve())
        print(Path(__file__).relative_to(Path.cwd()), *map(os.path.relpath, (__file__, Path.cwd() / "b")))
        subprocess.run(["true"], cwd=os.getcwd())
        subprocess.run(f"touch made {os.getcwd()}/too", shell=True, cwd=os.getcwd())
        print(platform.platform(), platform.uname()._asdict(), socket.gethostname())
        os.chdir(Path.cwd() / "lib")
        print(os.getcwd(), os.path.exists("helper.py"))
        return helper.PLACE

    print(main(), file=sys.stderr)
"""


def test_the_program_is_told_the_recorded_folders_and_works_in_the_present_ones(tmp_path):
    production, laptop = (Project(tmp_path / name / "shop", HOME=tmp_path / name) for name in ("srv", "me"))
    for project in (production, laptop):
        project.write("agent.py", FOLDERS)
        project.write("lib/helper.py", f"PLACE = 'code of {project.folder.parent.name}'")
    done = production.cli("run", "--", "python", "agent.py")
    production.sh("rm made too")
    again = laptop.cli("replay", done.trace, "--", "python", "agent.py")
    assert again.stdout == done.stdout and "exactly" in again.stderr and "code of me" in again.stderr
    laptop.cli("replay", done.trace, "--fork-at", 2, "--live", "*", "--", "python", "agent.py")
    assert {"made", "too"} <= set(os.listdir(laptop.folder)) - set(os.listdir(production.folder))


def test_a_process_id_from_before_the_replay_still_equals_its_own(tmp_path):
    source = """
        import os, sys, otel_replay
        PID = os.getpid()
        with otel_replay.replay(sys.argv[1]) if sys.argv[1:] else otel_replay.record() as run:
            print(os.getpid() == PID)
        print(run.trace_id, file=sys.stderr)
    """
    project = Project(tmp_path)
    project.write("agent.py", source)
    assert project.python("agent.py", project.python("agent.py").trace).stdout == "True\n"


def test_a_malformed_fact_is_this_machines():
    with otel_replay.record() as run:
        recorded = os.cpu_count(), os.uname(), socket.gethostname()
    tape = otel_replay.load(run.trace_id)
    for found in tape.inputs:
        found.content = b'{"os.cpu_count": "1000000000", "os.uname": "[1]", "socket.gethostname": "{"}'
    with otel_replay.replay(tape):
        assert (os.cpu_count(), os.uname(), socket.gethostname()) == recorded
