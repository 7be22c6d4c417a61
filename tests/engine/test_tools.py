import asyncio
import dataclasses
import inspect
import os
import threading

import pytest

import otel_replay
from otel_replay import errors
from support.programs import Program


@pytest.fixture(autouse=True)
def unpatched():
    yield
    otel_replay.uninstrument()


def both_ways(agent, **options):
    with otel_replay.record() as run:
        recorded = agent()
    with otel_replay.replay(run.trace_id, **options) as player:
        assert agent() == recorded
    return recorded, player.report


def test_results_and_exceptions_come_back_with_their_types_in_a_fresh_process(tmp_path):
    agent = Program(
        tmp_path,
        """
        import dataclasses, datetime, decimal, os, zoneinfo
        import pydantic, otel_replay

        @dataclasses.dataclass
        class Row:
            id: int

        class Order(pydantic.BaseModel):
            rows: list[Row]

        class Refusal(Exception):
            def __init__(self, code, *, reason):
                super().__init__(f"{code}: {reason}")
                self.code = code

        @otel_replay.tool
        def fetch(fail):
            assert not os.environ.get("REPLAYING")
            if fail:
                raise Refusal(403, reason=os.urandom(2).hex())
            aware = datetime.datetime.now(zoneinfo.ZoneInfo("Asia/Tokyo"))
            odd = (1,), os.urandom(8), decimal.Decimal("1.10"), aware, float("nan"), 2**90, "\\ud800"
            return {"z": odd, "a": Order(rows=[Row(1)])}

        def main():
            try:
                fetch(True)
            except Refusal as error:
                return fetch(False), error, error.code
        """,
    )
    recorded = agent.record()
    assert agent.replay() == recorded


def test_a_result_that_cannot_be_stored_leaves_the_program_alone_and_replay_names_it():
    lock = threading.Lock()
    fetch = otel_replay.tool(lambda: {"lock": lock})
    with otel_replay.record() as run:
        assert fetch()["lock"] is lock
    assert "lock" in otel_replay.load(run.trace_id).gaps[0]
    with (
        pytest.raises(errors.Unstorable, match=r"(?s)lock.*register_codec"),
        otel_replay.replay(run.trace_id),
    ):
        fetch()


def test_arguments_are_bound_to_the_signature_and_a_token_in_self_is_no_part_of_the_key():
    class Shop:
        def __init__(self):
            self.token = os.urandom(4)

        @otel_replay.tool
        def search(self, query, limit=10, *more, **filters):
            return os.urandom(4)

        @otel_replay.tool
        @staticmethod
        def ping():
            return os.urandom(4)

    with otel_replay.record() as run:
        recorded = Shop().search("shoes", size=9), Shop().ping()
    with otel_replay.replay(run.trace_id):
        assert (Shop().search(limit=10, size=9, query="shoes"), Shop.ping()) == recorded


def test_a_named_tool_outlives_a_rename():
    with otel_replay.record() as run:
        recorded = otel_replay.tool(name="search")(lambda: os.urandom(4))()

    @otel_replay.tool(name="search")
    def renamed():
        raise AssertionError("ran")

    with otel_replay.replay(run.trace_id):
        assert renamed() == recorded


def test_changes_to_arguments_are_restored():
    @dataclasses.dataclass
    class Cart:
        items: list

    @otel_replay.tool
    def fill(cart, seen):
        cart.items.append(os.urandom(2))
        seen["count"] = 1

    def agent():
        cart, seen = Cart([]), {}
        fill(cart, seen)
        return cart, seen

    (cart, seen), report = both_ways(agent)
    assert cart.items and seen and report.exact


def test_generators_replay_what_they_yield_return_and_raise_and_are_still_generators():
    ran = []

    @otel_replay.tool
    def rows(fail):
        ran.append("start")
        try:
            sent = yield os.urandom(2)
            yield sent
            if fail:
                raise KeyError(os.urandom(2))
            return os.urandom(2)
        finally:
            ran.append("end")

    def agent():
        def whole():
            yield (yield from rows(False))

        left, failing = rows(False), rows(True)
        seen = [list(whole()), next(left), left.close(), next(failing), failing.send("sent")]
        with pytest.raises(KeyError) as caught:
            next(failing)
        return seen, caught.value.args

    assert inspect.isgeneratorfunction(rows)
    assert both_ways(agent)[1].exact
    assert ran.count("start") == ran.count("end") == 3


def test_reading_a_generator_further_than_the_recording_diverges():
    @otel_replay.tool
    async def rows():
        for number in range(10):
            yield number

    async def read(count):
        items = rows()
        try:
            return [await anext(items) for _ in range(count)]
        finally:
            await items.aclose()

    with otel_replay.record() as run:
        asyncio.run(read(2))
    with otel_replay.replay(run.trace_id):
        assert asyncio.run(read(2)) == [0, 1]
    with pytest.raises(otel_replay.Diverged, match="reads further"), otel_replay.replay(run.trace_id):
        asyncio.run(read(3))


def test_steps_in_a_tool_are_skipped_with_it_unless_it_is_stepped_into():
    ran = []

    @otel_replay.tool
    def delete():
        ran.append("delete")
        return os.urandom(2)

    @otel_replay.tool
    async def research():
        ran.append("research")
        return await asyncio.gather(asyncio.to_thread(delete), asyncio.to_thread(delete))

    with otel_replay.record() as run:
        recorded = asyncio.run(research())
    assert [step.parent for step in otel_replay.load(run.trace_id)] == [0, 1, 1]
    ran.clear()
    for options, expected in (({}, []), ({"step_into": "research"}, ["research"])):
        with otel_replay.replay(run.trace_id, **options) as player:
            assert asyncio.run(research()) == recorded
        assert ran == expected and player.report.exact


def test_a_fork_keeps_what_happened_inside_the_tools_that_it_skipped():
    inner = otel_replay.tool(name="inner")(lambda: os.urandom(2))
    outer = otel_replay.tool(name="outer")(lambda: inner())
    look = otel_replay.tool(name="look", read_only=True)(lambda: os.urandom(8))
    with otel_replay.record() as run:
        outer(), look()
    with otel_replay.replay(run.trace_id, fork_at=3) as fork:
        forked = outer(), look()
    with otel_replay.replay(fork.report.saved_as, step_into="outer") as player:
        assert (outer(), look()) == forked
    assert player.report.exact and player.report.served == [1, 2, 3]


def test_a_live_tool_cannot_run_a_tool_that_is_not_permitted():
    ran = []
    delete = otel_replay.tool(name="delete")(lambda: ran.append(1))
    look = otel_replay.tool(name="look", read_only=True)(lambda: delete())
    with otel_replay.record() as run:
        look()
    with pytest.raises(otel_replay.Diverged), otel_replay.replay(run.trace_id, fork_at=1):
        look()
    assert len(ran) == 1


def test_calls_in_another_order_are_served_but_not_called_exact():
    echo = otel_replay.tool(name="echo")(lambda text: text)
    with otel_replay.record() as run:
        echo("back up"), echo("delete")
    with otel_replay.replay(run.trace_id) as player:
        echo("delete"), echo("back up")
    assert "step 1 came later" in str(player.report)


def test_a_harness_switches_between_recorder_and_player_with_one_flag():
    async def later(text):
        return text, os.urandom(2)

    def harness(runner):
        results = runner.wrap("model", os.urandom, 4), asyncio.run(runner.wrap("tool", later, text="x"))
        runner.close()
        return results

    recorder = otel_replay.Recorder()
    recorded = harness(recorder)
    player = otel_replay.Player(otel_replay.load(recorder.trace_id))
    assert harness(player) == recorded and player.report.exact
    with pytest.raises(otel_replay.Diverged):
        otel_replay.Player(recorder.trace_id).wrap("model", os.urandom, 5)


def test_a_decorated_function_is_called_with_its_recorded_arguments():
    ids = []

    @otel_replay.record("support")
    async def agent(question, client):
        ids.append(otel_replay.current_trace_id())
        return question, otel_replay.tool(name="ask")(os.urandom)(4)

    recorded = asyncio.run(agent(("why", 1), threading.Lock()))
    with pytest.raises(errors.UsageError, match="client="):
        otel_replay.replay(ids[0]).run(agent)
    assert otel_replay.replay(ids[0]).run(agent, client=None) == recorded
    with pytest.raises(otel_replay.Diverged):
        otel_replay.replay(ids[0]).run(agent, client=None, question="other")


def test_a_failed_run_keeps_its_tape_and_its_exception_says_how_to_replay_it():
    def agent():
        raise LookupError(otel_replay.tool(name="ask")(os.urandom)(4))

    with pytest.raises(LookupError) as recorded, otel_replay.record() as run:
        agent()
    assert recorded.value.__notes__ == [f"To replay this run: otel-replay replay {run.trace_id}"]
    with pytest.raises(LookupError) as replayed, otel_replay.replay(run.trace_id):
        agent()
    assert replayed.value.args == recorded.value.args


def test_a_program_that_records_itself_replays_unchanged(store):
    import uuid

    ids = []

    def program():
        uuid.uuid4()
        with otel_replay.record("outer") as run, otel_replay.record("inner") as inner:
            ids.append((run.trace_id, inner.trace_id))
            return uuid.uuid4(), otel_replay.tool(name="ask")(os.urandom)(4)

    recorded = program()
    with otel_replay.replay(ids[0][0]) as player:
        assert program() == recorded
    assert player.report.exact and len({*ids[0], *ids[1]}) == 1
    assert len(list(store.rglob("*.jsonl"))) == 1
