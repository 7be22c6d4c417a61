from support.programs import Program

SCRIPT = """
import os, uuid
import otel_replay

@otel_replay.tool
def look_up(case):
    assert not os.environ.get("REPLAYING")
    return os.urandom(4).hex()

for case in range(3):
    with otel_replay.record("case") as run:
        print(run.trace_id, look_up(case), uuid.uuid4())
"""


def test_one_of_a_scripts_several_runs_replays_from_its_id_alone(tmp_path):
    script = Program(tmp_path, SCRIPT)
    lines = script.python("agent.py").stdout.splitlines()
    for place, line in enumerate(lines):
        done = script.python("-m", "otel_replay", "replay", line[:32], REPLAYING="1")
        assert (done.returncode, done.stdout.splitlines()) == (0, lines[: place + 1]), done.stderr
        assert "exactly" in done.stderr
    assert len(lines) == 3


def test_an_earlier_run_that_is_gone_is_named_as_the_cause(tmp_path, store):
    script = Program(tmp_path, SCRIPT)
    first, second, _ = script.python("agent.py").stdout.splitlines()
    next(store.glob(f"*{first[:32]}*")).unlink()
    done = script.python("-m", "otel_replay", "replay", second[:32], REPLAYING="1")
    assert done.returncode == 4 and "other runs before this one" in done.stderr
