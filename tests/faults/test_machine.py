"""A fault while variables or facts about the machine are being recorded changes nothing."""

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import getpass, os, platform, socket
from pathlib import Path
import otel_replay
from support.injection import check

def scenario():
    os.environ["SHOP_STAGE"] = "one"
    with otel_replay.record():
        first = os.environ["SHOP_STAGE"], os.getenv("SHOP_UNSET"), os.getenv("SHOP_API_KEY")
        first += (len(dict(os.environ)),)
        os.environ["SHOP_STAGE"] = "two"
        machine = socket.gethostname(), platform.system(), getpass.getuser(), os.getpid(), str(Path.home())
        return first, os.environ["SHOP_STAGE"], machine

check(scenario, only="otel_replay._instrumentors.machine")
"""


def test_no_fault_changes_a_variable_or_a_fact_about_the_machine(tmp_path):
    found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py", SHOP_API_KEY="key", LOGNAME="me"))
    assert "'one', None, 'key'" in found["expected"]
    assert {"look_up", "_answer", "Facts._begin"} <= {name.partition(":")[2] for name in found["broken"]}
