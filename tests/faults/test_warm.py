"""No fault in following caches and conversations changes what the program sees."""

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import functools, time, warnings
import otel_replay
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.stores import InMemoryStore
from support.injection import check

warnings.simplefilter("ignore")  # LangChain has deprecated its history

@otel_replay.tool
def look(topic):
    return topic.upper()

def scenario():
    calls = []

    @functools.lru_cache(2)
    def notes(topic):
        calls.append(topic)
        return [look(topic), time.time() > 0]

    class Shop:
        @functools.cached_property
        def motto(self):
            calls.append("motto")
            return look("motto")

    shop, store, history = Shop(), InMemoryStore(), InMemoryChatMessageHistory()
    for turn in range(2):
        with otel_replay.record():
            notes("tea").append(shop.motto)
            store.mset([(str(turn), len(store.mget(list(store.yield_keys()))))])
            history.add_user_message(str(len(history.messages)))
            hits = notes.cache_info().hits
    return notes("tea"), calls, hits, store.store, [each.content for each in history.messages]

# These pass on the program's own calls and attributes.
carriers = ["look_up", "as_recorded", "install.<locals>.lru_cache", "install.<locals>.adopt", "Rows.read"]
carriers += ["_Attribute._value", "_Attribute.assign", "View.__contains__", "View._shown", "View._wrote"]
check(scenario, only="otel_replay._instrumentors.warm", carriers=carriers)
"""


def test_warm_caches_and_conversations_are_unchanged(tmp_path):
    found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py"))
    assert (
        found["expected"]
        == "(['TEA', True, 'MOTTO', 'MOTTO'], ['tea', 'motto'], 1, {'0': 0, '1': 1}, ['0', '1'])"
    )
