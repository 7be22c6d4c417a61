"""A result goes to the object that it was recorded for, whatever else about that object has changed."""

import contextvars
import dataclasses
import datetime
import decimal
import enum
import functools
import itertools
import logging
import threading
import uuid

import pydantic
import pytest

import otel_replay
from otel_replay._codec import key
from otel_replay._data.difference import same_json
from support.programs import Program


@pytest.fixture(autouse=True, scope="module")
def unpatched():
    yield
    otel_replay.uninstrument()


class Account:
    def __init__(self, user):
        self.user, self.log = user, logging.getLogger("bank")

    def read(self):
        return str(self.user)

    balance = otel_replay.tool(read)


class Shelf:
    def __init__(self, place):
        self._where = place

    @otel_replay.tool
    def count(self):
        return str(self._where)


class Bank:
    def __init__(self, account):
        self.held, self.lock = account, threading.Lock()

    @otel_replay.tool
    def balance(self):
        return self.held.user


@dataclasses.dataclass
class RequestContext:
    tenant_id: str

    def close(self):
        pass


class AgentContext:
    def __init__(self, user):
        self.user = user


class Profile(pydantic.BaseModel):
    customer: str

    @otel_replay.tool
    def load(self):
        return self.customer


@otel_replay.tool
def whose(context):
    return str(vars(context))


def made_for(user):
    return otel_replay.tool(name="greet")(lambda: user)


CALLS = {
    "method": lambda who: Account(who).balance(),
    "bound method": lambda who: otel_replay.tool(Account(who).read)(),
    "partial": lambda who: otel_replay.tool(functools.partial(lambda user: user, who))(),
    "closure": lambda who: made_for(who)(),
    "nested": lambda who: Bank(Account(who)).balance(),
    "model": lambda who: Profile(customer=who).load(),
    "context": lambda who: whose(AgentContext(who)),
    "context that closes": lambda who: whose(RequestContext(who)),
}
UNNAMED = {
    "word": lambda who: Shelf(who).count(),
    "number": lambda who: Shelf(ord(who[0])).count(),
}


def record(agent):
    with otel_replay.record() as run:
        agent()
    return run.trace_id


@pytest.mark.parametrize("call", [*CALLS.values(), *UNNAMED.values()], ids=[*CALLS, *UNNAMED])
def test_receivers_in_another_order_get_their_own_results(call):
    with otel_replay.record() as run:
        ann, bob = call("ann"), call("bob")
    with otel_replay.replay(run.trace_id):
        assert (call("bob"), call("ann")) == (bob, ann)
    with otel_replay.replay(run.trace_id) as player:
        assert (call("ann"), call("bob")) == (ann, bob)
    assert player.report.exact


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_another_id_diverges_and_is_named(call):
    trace_id = record(lambda: call("ann"))
    named = r"(user|customer|tenant_id) differs"
    with pytest.raises(otel_replay.Diverged, match=named), otel_replay.replay(trace_id):
        call("bob")


@pytest.mark.parametrize("call", UNNAMED.values(), ids=UNNAMED)
def test_another_setting_is_served_but_not_exact(call):
    with otel_replay.replay(record(lambda: call("ann"))) as player:
        call("bob")
    assert "self._where differs" in str(player.report) and not player.report.exact


def holding(name):
    """A class whose tool reads the attribute of that name."""
    made = {}
    source = f"""class Holder:
        def __init__(self, {name}): self.{name} = {name}
        @tool
        def read(self, part=0): return str(self.{name})"""
    exec(source, {"tool": otel_replay.tool, "__name__": __name__}, made)
    return made["Holder"]


VALUES = [
    (["AAPL"], ["MSFT"]),
    ({"currency": "usd"}, {"currency": "eur"}),
    ({"status": {"in": ["open"]}}, {"status": {"in": ["paid"]}}),
    ({"a"}, {"b"}),
    (True, False),
    (None, "eur"),
    (0.5, 0.7),
    (decimal.Decimal(30), decimal.Decimal(297)),
    (datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)),
    (uuid.UUID(int=1), uuid.UUID(int=2)),
    ("word " * 300 + "a", "word " * 300 + "b"),
]


@pytest.mark.parametrize(("one", "other"), VALUES)
def test_any_plain_value_that_the_tool_reads_is_a_setting(one, other):
    cls = holding("wanted")
    with otel_replay.replay(record(lambda: cls(one).read())) as player:
        cls(other).read()
    assert "self.wanted differs" in str(player.report)


@pytest.mark.parametrize("name", ["wanted", "key", "token", "messages"])
@pytest.mark.parametrize("values", [*VALUES[:4], ("ETH", "BTC"), (list(range(99)), list(range(1, 99)))])
def test_objects_that_differ_in_anything_that_the_tool_reads_are_not_mixed_up(name, values):
    cls = holding(name)
    trace_id = record(lambda: [cls(each).read() for each in values])
    with otel_replay.replay(trace_id) as player:
        assert [cls(each).read() for each in values] == list(map(str, values))
    assert player.report.exact
    with otel_replay.replay(trace_id):
        assert [cls(each).read() for each in values[::-1]] == list(map(str, values[::-1]))
    trace_id = record(lambda: [cls(each).read(at) for at, each in enumerate(values)])
    with pytest.raises(otel_replay.Diverged), otel_replay.replay(trace_id):
        [cls(each).read(at) for at, each in enumerate(values[::-1])]


ASKER = contextvars.ContextVar("asker")


def test_calls_that_differ_in_a_context_variable_or_a_closure_are_not_mixed_up():
    whom = otel_replay.tool(name="whom")(lambda: ASKER.get())

    def ask(token):
        ASKER.set(token)
        return whom(), otel_replay.tool(name="price")(lambda: token)()

    with otel_replay.replay(record(lambda: [ask("ETH"), ask("BTC")])):
        assert [ask("BTC"), ask("ETH")] == [("BTC", "BTC"), ("ETH", "ETH")]


def test_keys_and_state_may_differ_and_a_tape_has_nothing_to_guess_a_secret_by():
    class Index:
        def __init__(self, entries):
            self.entries = entries

        @otel_replay.tool
        def add(self, word):
            self.entries[word] = 1

    keyed, protected, shared = holding("key"), holding("password"), holding("entries")

    def agent(one, other, entries):
        keyed(one).read(), keyed(other).read(), protected(one).read(), protected(other).read()
        shared(list(entries)).read(), Index(entries).add("a"), Index(entries).add("b")

    with otel_replay.replay(record(lambda: agent("one", "other", {"old": 1}))) as player:
        agent("dummy", "dummy", {})
    assert player.report.exact, player.report
    first, second, *passwords = [step.context for step in player.tape][:4]
    assert first != second and passwords == [first, first]


def test_folders_that_have_moved_are_paired_by_their_names():
    trace_id = record(lambda: [Shelf("/srv/ann").count(), Shelf("/srv/bob").count()])
    with otel_replay.replay(trace_id):
        assert [Shelf("/home/bob").count(), Shelf("/home/ann").count()] == ["/srv/bob", "/srv/ann"]


def test_which_function_or_class_a_tool_is_given_is_noticed():
    parse = otel_replay.tool(name="parse")(lambda schema: schema.__name__)
    with otel_replay.replay(record(lambda: parse(Account))) as player:
        parse(Shelf)
    assert "schema differs" in str(player.report)


def test_a_warm_server_replays_on_a_cold_laptop_and_its_secrets_and_history_stay_off_the_tape(tmp_path):
    agent = Program(
        tmp_path,
        """
        import logging, os, socket, tempfile, threading, time, uuid
        import httpx, otel_replay

        WARM = not os.environ.get("REPLAYING")

        class Shop:
            def __init__(self, user, key, url, root, region, started, calls, history, k):
                self.user, self.key, self.url, self.root, self.region = user, key, url, root, region
                self.started, self.calls, self.history, self.k = started, calls, history, k
                self.client, self.log, self.lock = httpx.Client(), logging.getLogger("shop"), threading.Lock()
                self.id, self.host = uuid.uuid4().hex, socket.gethostname()
                self.cache = {f"query {n}": {"hits": n} for n in range(60_000 * WARM)}

            @otel_replay.tool
            def search(self, query):
                with self.lock:
                    self.calls += 1
                    self.history.append({"said": query})
                    self.cache.setdefault(query, {"hits": 0})["hits"] += 1
                return [len(self.key + self.url + self.root + self.k), self.started, self.user]

        history = [{"said": f"earlier {n}"} for n in range(60_000 * WARM)]
        where = ("https://shop.example", "/srv/shop", "eu") if WARM else ("http://localhost:1", ".", "us")
        key, k = ("hunter-two", "Zq81xT7vBn42Lp09Kd3m") if WARM else ("dummy", "none")
        shop = Shop("ann", key, *where, time.time(), 500 * WARM, history, k)

        def main():
            with shop.client:
                return [shop.search(query) for query in ("tea", "tea", "query 7")], shop.history[-3:]
        """,
    )
    assert agent.record(OTEL_REPLAY_STORE=tmp_path / "store") == agent.replay(
        OTEL_REPLAY_STORE=tmp_path / "store"
    )
    [file] = (tmp_path / "store").glob("*.jsonl")
    kept = b"".join(step.context + step.changed for step in otel_replay.load(file))
    assert len(kept) < 4000
    assert not any(text in kept for text in (b"hunter", b"Zq81", b"earlier", b"shop.example"))


def test_values_that_python_calls_equal_or_json_would_round_have_different_keys():
    values = [2**53, 2**53 + 1, 2**64 - 1, 2**64, 2**64 + 1, -(2**63) - 1, float(2**64), 0, 0.0, -0.0, False]
    values += [1, 1.0, True, "1", b"1", bytearray(b"1"), 0.1 + 0.2, 0.3, float("nan"), float("inf"), None]
    values += ["\xff", b"\xff", "\xff".encode(), "~!bytes 1", [1], (1,), {1}, {1: 1}, {"1": 1}, {True: 1}]
    values += list(enum.IntEnum("Level", "LOW"))
    keys = [key({"value": value}) for value in values]
    assert [pair for pair in itertools.combinations(keys, 2) if same_json(*pair)] == []
