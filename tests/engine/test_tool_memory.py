"""What a skipped tool did in memory is done again, or else the replay is not exact."""

import asyncio
import collections
import csv
import functools
import gzip
import io
import itertools
import logging
import queue
import sys
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pydantic
import pytest

import otel_replay
from support.programs import Program

ran = []  # a tool's globals are left alone, so this counts its real runs


@pytest.fixture(autouse=True, scope="module")
def unpatched():
    yield
    otel_replay.uninstrument()


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


def replayed(agent, **options):
    """What the agent returns, which has to be the same both times, with the replay exact."""
    with otel_replay.record() as run:
        recorded = agent()
    real_runs = len(ran)
    with otel_replay.replay(run.trace_id, **options) as player:
        assert agent() == recorded
    assert player.report.exact, player.report
    assert options or len(ran) == real_runs
    return recorded


def reasons(agent, changed=None):
    with otel_replay.record() as run:
        agent()
    with otel_replay.replay(run.trace_id) as player:
        (changed or agent)()
    return " ".join(player.report.inexact)


class Agent:
    def __init__(self):
        self.log, self.notes, self.seen, self.calls = logging.getLogger("agent"), [], set(), 0
        self.rows = {n: {"state": "new"} for n in range(5000)}
        self.recent, self.order = collections.deque("ab", 2), collections.OrderedDict(a=1, b=2)
        self.weights, self.done, self.draft, self.current = np.zeros(2), threading.Event(), "x", None

    def count(self):
        self.calls += 1

    @otel_replay.tool
    def work(self, row):
        ran.append(row)
        self.count()
        self.notes.insert(0, row)
        self.seen.add(row)
        self.rows[row]["state"] = "paid"
        self.current = self.rows[row]
        self.recent.append(row)
        self.order.move_to_end("a")
        self.weights[0] += 1
        self.done.set()
        self.lock = threading.Lock()
        if row == 8:
            del self.draft
            raise KeyError(row)

    @otel_replay.tool
    async def note(self, text, delay):
        self.notes.append(text)
        await asyncio.sleep(delay)
        self.notes.append("done")
        self.calls += 1

    @otel_replay.tool
    def quick(self, text):
        self.notes.append(text)
        self.count()


def test_changes_to_self_are_restored_in_place_also_when_the_tool_raises():
    def agent():
        it = Agent()
        notes = it.notes
        it.work(7)
        with pytest.raises(KeyError):
            it.work(8)
        assert it.current is it.rows[8] and it.done.is_set() and not hasattr(it, "draft")
        return notes, it.seen, it.calls, it.rows[7], it.recent, it.order, list(it.weights)

    assert replayed(agent)[:3] == ([8, 7], {7, 8}, 2)


def test_private_attributes_and_slots_are_restored():
    class Model(pydantic.BaseModel):
        total: int = 0
        _seen: list = pydantic.PrivateAttr(default_factory=list)

        @otel_replay.tool
        def add(self):
            self.total += 1
            self._seen.append(1)

    class Slotted:
        __slots__ = ("total",)

        @otel_replay.tool
        def add(self):
            self.total = 1

    def agent():
        model, slotted = Model(), Slotted()
        model.add(), slotted.add()
        return model.model_dump(exclude_unset=True), model._seen, slotted.total

    assert replayed(agent) == ({"total": 1}, [1], 1)


def test_what_other_tasks_did_meanwhile_is_not_done_twice():
    async def main():
        it = Agent()

        async def meanwhile():
            await asyncio.sleep(0.005)
            it.notes.append("main")
            it.seen.add("main")

        await asyncio.gather(it.note("a", 0.03), it.note("b", 0.015), meanwhile())
        return it.notes, it.calls, it.seen

    assert len(replayed(lambda: asyncio.run(main()))[0]) == 5


def test_tools_in_threads_share_their_self():
    def agent():
        it = Agent()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(it.quick, range(30)))
        return sorted(it.notes), it.calls

    assert replayed(agent) == (list(range(30)), 30)


def test_globals_closures_and_clients_are_left_alone():
    class FakeClient:
        def __init__(self):
            self.sent = []

    client, database = FakeClient(), {}

    @otel_replay.tool
    def send(holder):
        ran.append(1)
        database[len(database)] = 1
        holder["client"].sent.append(1)

    replayed(lambda: send({"client": client}))
    assert (ran, database, client.sent) == ([1], {0: 1}, [1])


def test_a_change_that_cannot_be_stored_is_reported():
    @otel_replay.tool
    def start(agent):
        agent.notes.append(n for n in "ab")

    assert "changed agent.notes, which stays as it was" in reasons(lambda: start(Agent()))


@otel_replay.tool
def send(text):
    ran.append(text)
    return text.upper()


@otel_replay.tool
def search(on_hit):
    ran.append("search")
    for word in ("a", "b"):
        try:
            on_hit(word)
        except KeyError:
            return "stopped"
    return "all"


@pytest.mark.parametrize("options", [{}, {"step_into": "search"}])
def test_callbacks_are_called_again_and_their_steps_are_served(options, capsys):
    class Screen:
        def show(self, prefix, word, *, end="!"):
            print(prefix, send(word), end)

    def agent():
        hits, count = [], 0

        def stop(word, hits=hits):
            nonlocal count
            count += 1
            hits.append(word)
            raise KeyError(word)

        results = [search(each) for each in (hits.append, functools.partial(Screen().show, ">"), stop, send)]
        return results, hits, count, capsys.readouterr().out

    assert replayed(agent, **options) == (["all", "all", "stopped", "all"], list("aba"), 1, "> A !\n> B !\n")
    assert ran.count("a") == 2 and sys.getprofile() is None


def test_the_parts_of_a_result_that_were_the_programs_objects_are_those_objects():
    class Store:
        def __init__(self):
            self.log, self.rows = logging.getLogger("store"), []

        @otel_replay.tool
        def add(self):
            self.rows.append({"done": False})
            return self.rows[-1]

    pick = otel_replay.tool(name="pick")(lambda rows: (len(rows), {"open": rows[1:]}))
    same = otel_replay.tool(name="same")(lambda rows: rows)

    def agent():
        store, rows = Store(), [{"done": False}, {"done": False}]
        store.add()["done"] = pick(rows)[1]["open"][0]["done"] = True
        return store.rows, rows, same(rows) is rows

    assert replayed(agent) == ([{"done": True}], [{"done": False}, {"done": True}], True)


def test_a_handlers_methods_and_print_are_called_again_but_no_other_method(capsys):
    class Screen:
        def __init__(self):
            self.tokens = []

        def on_token(self, token):
            self.tokens.append(token)
            print(token)

        def finish(self):
            print("end")

        def save(self):
            ran.append("saved")

    @otel_replay.tool
    def generate(screens, store, handler, on_done):
        screens.on_token("a"), store.save()
        handler.finish()
        on_done("done", 1, sep="-")

    def agent():
        screen, stdout = Screen(), sys.stdout
        generate(screen, Screen(), Screen(), print)
        return screen.tokens, capsys.readouterr().out, sys.stdout is stdout

    assert replayed(agent) == (["a"], "a\nend\ndone-1\n", True)


def test_a_callback_that_only_computes_is_asked_again():
    pay = otel_replay.tool(name="pay")(lambda approve: approve({"sum": 50}))

    def agent(limit):
        return lambda: pay(lambda order: abs(order.get("sum")) < limit)

    assert "approve gives the tool pay another answer" in reasons(agent(100), agent(10))
    assert not reasons(agent(100), agent(60))


def test_what_a_generator_yields_is_compared():
    total = otel_replay.tool(name="total")(lambda numbers: sum(numbers))

    def agent(factor, numbers):
        return lambda: total(n * factor for n in numbers)

    first = otel_replay.tool(name="first")(lambda numbers: [next(numbers), numbers.close()])

    def closed():
        numbers = (n for n in [1, 2])
        return first(numbers), list(numbers)

    assert replayed(closed) == ([1, None], [])
    assert replayed(agent(2, [1, 2])) == 6
    assert "other items by numbers" in reasons(agent(2, [1, 2]), agent(3, [1, 2]))
    assert "other items by numbers" in reasons(agent(2, range(2)), agent(2, range(3)))


def test_a_future_gets_the_outcome_that_the_tool_gave_it():
    finish = otel_replay.tool(name="finish")(lambda future: future.set_result(3))
    fail = otel_replay.tool(name="fail")(lambda future: future.set_exception(KeyError("a")))

    async def main():
        ours, failing = asyncio.Future(), Future()
        finish(ours), fail(failing)
        return await ours, repr(failing.exception(5))

    assert replayed(lambda: asyncio.run(main())) == (3, "KeyError('a')")


def test_a_fork_keeps_the_calls_of_a_callback(capsys):
    look = otel_replay.tool(name="look", read_only=True)(lambda: 1)

    def agent():
        return search(lambda word: print(send(word))), look(), capsys.readouterr().out

    with otel_replay.record() as run:
        recorded = agent()
    with otel_replay.replay(run.trace_id, fork_at=4) as fork:
        assert agent() == recorded
    with otel_replay.replay(fork.report.saved_as) as player:
        assert agent() == recorded
    assert player.report.exact and ran == ["search", "a", "b"]


def test_async_callbacks_are_awaited_in_the_recorded_order():
    @otel_replay.tool
    async def stream(word, on_token):
        for token in word:
            await asyncio.sleep(0.002)
            await on_token(token)
        return send("inside")

    async def main():
        heard = []

        async def hear(token):
            await asyncio.sleep(0.001)
            await asyncio.sleep(0)
            heard.append(send(token))

        return await asyncio.gather(stream("abc", hear), stream("xyz", hear)), heard

    assert len(replayed(lambda: asyncio.run(main()))[1]) == 6


def test_a_callback_that_is_passed_on_or_called_from_a_thread_leaves_its_trace():
    @otel_replay.tool
    def outer(on_hit):
        search(on_hit)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(on_hit, "c").result()

    def agent():
        hits = []
        outer(lambda word: hits.append(word))
        return hits

    assert replayed(agent) == replayed(agent, step_into="outer") == list("abc")


def test_a_function_that_does_the_tools_work_is_not_run_again(tmp_path):
    @otel_replay.tool
    def dispatch(function):
        return function()

    def charge():
        with open(tmp_path / "charges", "a") as file:
            return file.write("x")

    assert replayed(lambda: dispatch(charge)) == 1 and (tmp_path / "charges").read_text() == "x"


def test_a_call_whose_arguments_cannot_be_stored_is_reported():
    @otel_replay.tool
    def locked(then):
        then(threading.Lock())

    assert "did with then was not done again" in reasons(lambda: locked(lambda lock: print(lock.locked())))


def test_the_tool_gets_the_very_objects_that_it_was_given():
    given = (lambda: print()), queue.Queue(), io.BytesIO(), (n for n in "ab"), Agent()
    members = vars(given[1]).copy()

    @otel_replay.tool
    def check(*arguments):
        return all(one is other for one, other in zip(arguments, given, strict=True))

    with otel_replay.record():
        assert check(*given)
    assert vars(given[1]) == members and next(given[3]) == "a"


@pytest.mark.parametrize(
    "make", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile, io.BytesIO]
)
def test_what_a_tool_wrote_to_a_file_and_how_far_it_read_are_restored(make):
    @otel_replay.tool
    def download(file):
        file.write(b"two\nthree\n")
        file.seek(0)
        return file.readline()

    def agent():
        with make() as file:
            file.write(b"one\n")
            return download(file), file.read()

    assert replayed(agent) == (b"one\n", b"two\nthree\n")


def test_a_real_file_is_never_written_again(tmp_path):
    @otel_replay.tool
    def log(file):
        print("é", file=file)

    def agent():
        with open(tmp_path / "new", "w", encoding="utf-8") as file:
            log(file)
            file.write("end")
        log(older)
        return (tmp_path / "new").read_text(encoding="utf-8")

    with open(tmp_path / "older", "a", encoding="utf-8") as older:
        assert replayed(agent) == "é\nend"
    assert (tmp_path / "older").read_text(encoding="utf-8") == "é\n"


@otel_replay.tool
def take(items, count):
    return list(itertools.islice(items, count))


@pytest.mark.parametrize(
    "make",
    [
        lambda: iter("abcd"),
        lambda: iter({1: 2, 3: 4, 5: 6}.items()),
        lambda: enumerate([5, 6, 7]),
        lambda: zip(map(str, [1, 2, 3]), range(3), strict=True),
        lambda: (n * n for n in range(4)),
        lambda: csv.reader(io.StringIO("a\nb\nc\n")),
        itertools.count,
    ],
)
@pytest.mark.parametrize("count", [2, 9])
def test_an_iterator_is_as_far_as_the_tool_left_it(make, count):
    def agent():
        items = make()
        return take(items, count), next(items, "end")

    assert replayed(agent)[1] not in take(make(), count)


def test_a_generator_that_makes_steps_is_not_advanced_but_reported():
    assert "changed items" in reasons(lambda: take((send(word) for word in "abc"), 2))
    assert replayed(lambda: take((send(word) for word in "abc"), 9)) == list("ABC")


def test_a_position_that_cannot_be_read_or_set_is_reported(tmp_path):
    def agent(opener, name):
        with opener(tmp_path / name, "rt") as file:
            take(file, 1)

    (tmp_path / "rows").write_text("a\nb\n")
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"a\nb\n"))
    assert "changed items" in reasons(lambda: agent(open, "rows"))
    assert "changed items" in reasons(lambda: agent(gzip.open, "rows.gz"))
    assert "changed items" in reasons(lambda: take(itertools.islice([1, 2, 3], 2), 1))


def test_a_consumer_gets_what_a_tool_put_in_a_queue_while_it_ran():
    @otel_replay.tool
    async def produce(out):
        for item in ("a", "b", None):
            await out.put(item)
            await asyncio.sleep(0.002)

    @otel_replay.tool
    def move(source, out):
        for item in (source.get(), None):
            out.put(item)

    async def main():
        out, got = asyncio.Queue(1), []
        task = asyncio.create_task(produce(out))
        while item := await out.get():
            got.append(item)
        await task
        return got

    def threads():
        source, out = queue.Queue(), queue.Queue()
        source.put("x"), source.put("y")
        with ThreadPoolExecutor(1) as pool:
            got = pool.submit(lambda: list(iter(out.get, None)))
            move(source, out)
            return got.result(), source.get()

    assert replayed(lambda: (asyncio.run(main()), threads())) == (["a", "b"], (["x"], "y"))


@pytest.mark.parametrize("waits", [True, False], ids=["waiting", "busy"])
def test_an_older_worker_is_not_given_a_tools_item_again(waits):
    outbox, sent, busy = queue.Queue(), [], threading.Event()

    def work():
        busy.wait()
        sent.extend(iter(outbox.get, None))

    worker = threading.Thread(target=work)
    worker.start()
    if waits:
        busy.set()
        while not outbox.not_empty._waiters:
            worker.join(0.001)
    mail = otel_replay.tool(name="mail")(lambda out: out.put("hello"))
    said = reasons(lambda: mail(outbox))
    busy.set()
    outbox.put(None)
    worker.join()
    assert sent == ["hello"] and bool(said) != waits


def test_a_fresh_process_sees_all_of_it_and_a_secret_makes_the_replay_inexact(tmp_path):
    agent = Program(
        tmp_path,
        """
        import logging, os, tempfile, otel_replay

        class AgentContext:
            def __init__(self):
                self.notes, self.log = [], logging.getLogger("agent")

        @otel_replay.tool
        def work(context, file, on_hit):
            assert not os.environ.get("REPLAYING")
            context.notes.append("a")
            if os.environ.get("LOG_IN"):
                context.password = "hunter-two"
            file.write(b"a")
            on_hit("a", context)

        def main():
            context = AgentContext()
            with tempfile.TemporaryFile() as file:
                work(context, file, lambda word, given: print(word, given is context))
                file.seek(0)
                return context.notes, file.read(), getattr(context, "password", None)
        """,
    )
    assert agent.record() == agent.replay() == "a True\n(['a'], b'a', None)"
    agent.record(LOG_IN=1)
    assert "hunter" not in agent.replay(exact=False)


def test_a_file_that_a_tool_writes_to_keeps_its_lock(tmp_path):
    source = """
    import fcntl, os, otel_replay

    @otel_replay.tool
    def note(file):
        file.write("hello")

    def main():
        with open("notes.txt", "w") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            note(file)
            if (child := os.fork()) == 0:
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    os._exit(1)
                os._exit(0)
            return "held" if os.waitpid(child, 0)[1] else "lost"
    """
    assert Program(tmp_path, source).record() == "'held'"
