import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_replay import _wire as wire
from otel_replay import errors
from otel_replay._data.spans import Span
from otel_replay.tape import Outcome, Step, Tape

TRACE, RUN = "a" * 32, "b" * 16


def spans_of(bodies, redact=bytes, length=wire.LONGEST_PIECE):
    writer = wire.Writer(Tape(TRACE, RUN), redact)
    steps = [Step(n, "model", "chat", "", lambda body=body: [body]) for n, body in enumerate(bodies, 1)]
    events = [*map(wire.Event, steps), wire.Event(outcome=Outcome())]
    ids = (f"{number:016x}" for number in range(1, 10**9))
    return [
        span
        for event in events
        for span in wire.spread(
            Span(TRACE, next(ids), RUN, "chat", 0, 0), writer.write(event, length), 128, ids.__next__
        )
    ]


def size(spans):
    return sum(len(piece) for span in spans for piece in span.attributes.values())


MESSAGES = st.lists(st.text('ab},{"] \\', max_size=60).map(lambda text: text * 3), min_size=1, max_size=8)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(MESSAGES, st.lists(st.lists(st.integers(0, 7), max_size=12), max_size=8), st.booleans(), st.randoms())
def test_requests_come_back_whole_however_they_overlap(texts, conversations, spaced, chance):
    bodies = [
        json.dumps(
            {"messages": [{"content": texts[n % len(texts)]} for n in picks], "model": "m"},
            separators=None if spaced else (",", ":"),
        ).encode()
        for picks in conversations
    ]
    (run,) = wire.runs(spans_of(bodies, length=chance.choice([100, 2048])))
    steps = list(enumerate(run.tape()))
    chance.shuffle(steps)
    assert all(step.body == bodies[place] for place, step in steps) and len(steps) == len(bodies)


@pytest.mark.parametrize("style", ["whole", "new system prompt", "trimmed", "interleaved"])
def test_only_new_content_is_redacted_and_stored(style):
    def bodies(turns):
        for turn in range(turns):
            numbers = {"trimmed": range(max(turn - 20, 0), turn), "interleaved": range(turn % 2, turn, 2)}
            history = [{"content": f"{7 ** (n + 400):x}"[-280:]} for n in numbers.get(style, range(turn))]
            system = {"content": f"Turn {turn if style == 'new system prompt' else 0}. " + "Be brief. " * 9}
            yield json.dumps({"messages": [system, *history], "model": "m"}).encode()

    seen = []
    short, long = spans_of(bodies(100)), spans_of(bodies(400), lambda new: seen.append(new) or new)
    assert size(long) < 4.4 * size(short)
    assert sum(map(len, seen)) < 400 * 700


def test_a_tape_of_a_newer_format_is_refused_with_upgrade():
    spans = spans_of([b"{}"])
    for span in spans:
        span.attributes = {name: piece.replace("tape1", "tape2") for name, piece in span.attributes.items()}
    with pytest.raises(errors.NewerFormat, match="upgrade"):
        wire.runs(spans)[0].tape()
