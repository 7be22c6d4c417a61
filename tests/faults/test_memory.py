"""No fault in following what a tool does in memory changes what the program sees."""

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import asyncio, io, logging, queue, sys, tempfile
import otel_replay
from support.injection import check

def scenario():
    class Shop:
        def __init__(self, user):
            self.user, self.log, self.notes, self.seen = user, logging.getLogger("shop"), [2], set()

        @otel_replay.tool
        def work(self, file, rows, numbers, out, on_hit):
            self.notes.insert(0, next(rows) + next(numbers))
            self.seen.add(self.user)
            file.write(b"a")
            out.put(out.get())
            on_hit("a")

        @otel_replay.tool
        def pick(self, approve, on_done):
            on_done(end="")
            return approve(1) and self.notes

        @otel_replay.tool
        async def wait(self, on_hit):
            on_hit("b")

    shop, hits, out = Shop("ann"), [], queue.Queue()
    out.put(1)
    with otel_replay.record(), tempfile.TemporaryFile() as file:
        shop.work(file, (n for n in [1, 2]), iter([3]), out, lambda hit: hits.append(hit))
        asyncio.run(shop.wait(lambda hit: hits.append(hit)))
        assert shop.pick(lambda n: n < 2, print) is shop.notes
        return shop.notes, shop.seen, hits, out.get(), file.tell()

carriers = ["RecordedStep.pull", "RecordedStep.apull", "_Listening.pull", "_Listening.apull"]
carriers += ["_Listening.pull.<locals>.listen", "_Listening.apull.<locals>.listen"]
# The queue's own `_put` and `_get`, as instrumented.
carriers += ["_sending.<locals>.put", "_receiving.<locals>.get"]
check(scenario, only="otel_replay._boundary.memory", carriers=carriers)
"""


def test_a_tool_that_changes_all_that_it_can_reach_is_unchanged(tmp_path):
    found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py"))
    assert found["expected"] == "([4, 2], {'ann'}, ['a', 'b'], 1, 1)"
