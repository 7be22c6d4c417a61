"""A fault in the codec, in redaction or in the wire format leaves the program's results as they were."""

import pytest

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import asyncio, dataclasses, datetime, sys
import otel_replay
from support.injection import check

effects = []

@dataclasses.dataclass
class Order:
    items: list
    day: datetime.date

@otel_replay.tool
def place(order, login):
    effects.append("place")
    order.items.append(("tea", {2}))
    return {"order": order, "token": "Zx81kQp02mVb7Lr4Tn6y", "rest": iter([1])}

@otel_replay.tool
def pages():
    effects.append("pages")
    yield b"one"
    yield b"two"

@otel_replay.tool
async def fail():
    effects.append("fail")
    raise KeyError("gone")

@otel_replay.record("agent")
def agent(order):
    placed = place(order, {"password": "correct-horse-42"})
    try:
        asyncio.run(fail())
    except KeyError as error:
        return order, placed["token"], list(placed["rest"]), list(pages()), error

def scenario():
    effects.clear()
    return agent(Order([], datetime.date(2026, 1, 1))), effects

check(scenario, only=sys.argv[1])
"""


@pytest.mark.parametrize("package", ["_codec", "_redaction", "_wire"])
def test_a_fault_while_storing_changes_no_result_and_no_effect(tmp_path, package):
    done = Program(tmp_path, SOURCE).python("agent.py", f"otel_replay.{package}")
    assert assert_unchanged(done)["expected"].endswith("['place', 'fail', 'pages'])")
