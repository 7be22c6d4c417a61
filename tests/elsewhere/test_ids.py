"""Ids from the common libraries are the recorded ones on replay, however they were bound."""

import pytest

import otel_replay
from support.programs import Program

pytestmark = pytest.mark.full

SOURCE = """
import datetime, os, pickle
import bson, cuid2, ksuid, nanoid, pydantic, shortuuid, ulid, uuid6, uuid_extensions
from nanoid import generate
from shortuuid import random as short

class Order(pydantic.BaseModel, arbitrary_types_allowed=True):
    a: ulid.ULID = pydantic.Field(default_factory=ulid.ULID)
    b: str = pydantic.Field(default_factory=generate)
    c: bson.ObjectId = pydantic.Field(default_factory=bson.ObjectId)
    d: str = pydantic.Field(default_factory=shortuuid.uuid)
    e: object = pydantic.Field(default_factory=uuid6.uuid7)

if "REPLAYING" not in os.environ:  # the process is warm
    Order(), cuid2.create_id()

def main():
    known = bson.ObjectId("0123456789ab0123456789ab")
    with open(os.devnull, "w") as nowhere:
        nowhere.write(key := generate(size=40))
    if "REPLAYING" not in os.environ:
        assert len(key) == 40 and pickle.loads(pickle.dumps(generate)) is generate
    return [
        *(Order(), Order(), known, short(8), generate("abc", 12), nanoid.non_secure_generate()),
        *(ulid.ULID.from_datetime(datetime.datetime.now()), ulid.ULID().datetime),
        *(uuid6.uuid6(), uuid6.uuid8()),
        *(cuid2.create_id(), cuid2.Cuid(length=10).generate(), ksuid.Ksuid(), ksuid.KsuidMs()),
        *(uuid_extensions.uuid7(as_type=form) for form in (None, "str", "int", "hex", "bytes")),
    ]
"""


def test_each_id_replays_and_a_long_one_is_taken_for_a_key(tmp_path):
    program = Program(tmp_path, SOURCE, "ids-and-downloads")
    program.project.settings["OTEL_REPLAY_STORE"] = tmp_path / "store"
    recorded = program.record()

    assert program.replay() == recorded
    tape = otel_replay.load(program.trace_id, source=tmp_path / "store")
    texts = [value for reads in tape.reads if reads.kind == "id" for value in reads.values]
    assert [text for text in texts if len(text) == 40 and not set(text) <= set("0123456789abcdef")] == []

    program.write(SOURCE.replace("short(8)", "short(9)"))
    program.replay(exact=False)
    assert "not of the recorded length" in program.stderr
