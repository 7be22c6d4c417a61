"""Values of the libraries that agents use."""

import datetime as dt
import typing

import numpy as np
import pandas as pd
import pydantic
import pytest
import sqlalchemy as sa
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from openai.types.chat import ChatCompletion
from sqlalchemy import orm

import otel_replay
from otel_replay._codec import dumps, key, loads

T = typing.TypeVar("T")


def again(value):
    lacks = []
    data = dumps(value, lacks)
    assert lacks == []
    assert key(loads(data)) == key(value)
    return loads(data)


class Account(pydantic.BaseModel, extra="allow"):
    name: str
    site: pydantic.HttpUrl | None = None
    since: dt.datetime | None = None
    plan: str = "free"
    _visits: int = 0

    @pydantic.field_validator("name")
    @classmethod
    def greet(cls, name):
        return f"Dear {name}"


class Page(pydantic.BaseModel, typing.Generic[T]):
    items: list[T]


def test_a_model_comes_back_without_being_validated_again():
    account = Account(name="Ann", site="https://a.example/x", since="2026-01-01T00:00:00+02:00", team="red")
    account._visits = 3
    back = again(Page[Account](items=[account]))
    assert type(back) is Page[Account]
    assert back.items == [account]
    assert repr(back.items[0]) == repr(account)
    assert back.items[0].model_dump_json(exclude_unset=True) == account.model_dump_json(exclude_unset=True)


def test_a_secret_is_stored_as_a_placeholder():
    data = dumps([pydantic.SecretStr("hunter2"), pydantic.SecretBytes(b"hunter2")])
    assert b"hunter2" not in data + key(pydantic.SecretStr("hunter2"))
    assert "REDACTED" in loads(data)[0].get_secret_value()


def test_the_models_of_openai_and_langchain_come_back():
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "hi"}}
    completion = ChatCompletion.construct(id="c", choices=[choice], created=1, model="m", new_field=1)
    call = {"name": "f", "args": {"a": 1}, "id": "1"}
    values = [
        completion,
        AIMessage("", tool_calls=[call]),
        ToolMessage("ok", tool_call_id="1"),
        Document("d"),
    ]
    assert again(values) == values
    assert again(completion).to_json() == completion.to_json()


class Base(orm.DeclarativeBase):
    pass


class Team(Base):
    __tablename__ = "teams"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    motto: orm.Mapped[str] = orm.mapped_column(deferred=True)
    players: orm.Mapped[list["Player"]] = orm.relationship(back_populates="team")


class Player(Base):
    __tablename__ = "players"
    name: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    team_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("teams.id"))
    team: orm.Mapped[Team] = orm.relationship(back_populates="players")


def test_sqlalchemy_rows_and_instances_come_back_with_what_was_loaded():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Team(id=1, motto="Go", players=[Player(name="ann")]))
        session.commit()
        row = session.execute(sa.select(Team, Team.id.label("n"))).one()
        before = key(row.Team)
        assert row.Team.players[0].team is row.Team
        assert key(row.Team) == before
        back, mapping = again([row, session.execute(sa.select(Player.name)).mappings().one()])
    engine.dispose()
    assert (type(back), back.n, dict(mapping)) == (sa.Row, 1, {"name": "ann"})
    assert back.Team.players[0].name == "ann"
    assert back.Team.players[0].team is back.Team
    with pytest.raises(orm.exc.DetachedInstanceError):
        assert back.Team.motto


def test_a_tools_change_to_a_stored_instance_is_reported():
    @otel_replay.tool
    def cheer(team):
        team.motto = "Win"

    def stored():
        team = Team(id=1, motto="Go")
        orm.make_transient_to_detached(team)
        return team

    try:
        with otel_replay.record() as run:
            cheer(stored())
        with otel_replay.replay(run.trace_id) as player:
            cheer(team := stored())
    finally:
        otel_replay.uninstrument()
    assert team.motto == "Go" and "changed its argument team" in str(player.report)


ARRAYS = [
    np.arange(6, dtype="float32").reshape(2, 3).T / 3,
    np.linspace(0, 1, 5000),
    np.arange(5000).astype("uint8"),
    np.array([np.nan, 1j]),
    np.array(["a", "bcd"]),
    np.array(["a", "bcd"], dtype="T"),
    np.array([{"a": 1}, [1, 2], None], dtype=object),
    np.array(["2026-01-01", "NaT"], dtype="datetime64[ns]"),
    np.array([(1, "x")], dtype=[("id", ">i4"), ("name", "U3")]),
    np.zeros((0, 3), bool),
    *(np.float64(0.1), np.float32(0.1), np.int8(3), np.True_, np.str_("a"), np.longdouble(1) / 3),
    np.timedelta64(3, "h"),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_numpy_values_come_back(array):
    back = loads(dumps(array))
    assert (type(back), back.dtype, repr(back)) == (type(array), array.dtype, repr(array))
    np.testing.assert_array_equal(back, array)


def test_pandas_values_come_back():
    frame = pd.DataFrame(
        {
            "n": [1, 2],
            "text": ["a", None],
            "objects": pd.Series(["a", "b"], dtype=object),
            "maybe": pd.array([1, None], "Int64"),
            "kind": pd.Categorical(["x", "y"], ordered=True),
            "at": pd.date_range("2026-01-01", periods=2, tz="Europe/Paris"),
            "month": pd.period_range("2026-01", periods=2, freq="M"),
            5: [0.5, np.nan],
        }
    )
    daily = frame.set_axis(pd.date_range("2026-01-01", periods=2))
    for each in (frame, daily, frame.set_index(["n", "kind"]), frame.set_index("month"), pd.DataFrame()):
        pd.testing.assert_frame_equal(again(each), each, check_index_type=True, check_exact=True)
    pd.testing.assert_series_equal(again(daily["maybe"]), daily["maybe"])
    scalars = [
        frame["at"][0],
        pd.Timestamp("2026-01-01 00:00:00.000000001"),
        pd.Timedelta("1h"),
        pd.NA,
        pd.NaT,
    ]
    assert repr(again(scalars)) == repr(scalars)
