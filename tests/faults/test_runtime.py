"""A fault while the clock, chance or the terminal is being recorded changes nothing."""

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import bdb, copy, datetime, getpass, io, pickle, random, sys, time, uuid, warnings
import numpy as np, time_machine
import otel_replay
from support.injection import check

def outcome(function, *args):
    try:
        return function(*args)
    except (EOFError, TypeError, ValueError) as error:
        return repr(error)

def scenario():
    sys.stdin, sys.stdout = io.StringIO("yes\\nsecret\\nno\\n"), io.StringIO()
    random.seed(1), np.random.seed(1)
    try:
        with otel_replay.record():
            with time_machine.travel(5, tick=False):
                travelled = time.time()
            clocks = travelled, time.time() > 1e9, time.monotonic() > 0, datetime.date.today().year > 2000
            # Each later draw shows that no earlier one was repeated or lost.
            draws = random.random(), random.gauss(3, 2), random.getrandbits(90), random.Random(2).random()
            arrays = np.random.rand(), outcome(np.random.rand, -1), copy.deepcopy(np.random.rand)()
            copied = pickle.loads(pickle.dumps(np.random.rand))()
            unseeded = np.random.default_rng().random() < 1, np.random.RandomState().rand() < 1
            answers = input("Go? "), getpass.fallback_getpass(stream=sys.stdout), input(), outcome(input)
            results = clocks, draws, arrays, copied, unseeded, answers, uuid.uuid4().version
            return results, random.random(), np.random.rand(), sys.stdout.getvalue()
    finally:
        sys.stdout = sys.__stdout__

warnings.simplefilter("ignore", getpass.GetPassWarning)
# These two are called in place of the program's own function, and make its draw.
check(scenario, only="otel_replay._instrumentors.runtime", carriers=["_gauss", "_generate"])
"""


def test_no_fault_changes_a_read_a_draw_or_an_answer(tmp_path):
    done = Program(tmp_path, SOURCE).python("agent.py")
    found = assert_unchanged(done)
    assert "('yes', 'secret', 'no', \"EOFError" in found["expected"]
    assert {"_Stream.draw", "_ask", "_travelled"} <= {name.partition(":")[2] for name in found["broken"]}
