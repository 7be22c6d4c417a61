"""Whatever a pipeline does to a trace, it loads exactly or the trace is blamed."""

import copy
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otel_replay import _wire as wire
from otel_replay._storage.otlp_json import otlp_line
from otel_replay._storage.sources import load
from otel_replay._storage.sources.finding import find
from otel_replay.errors import DamagedTape, NewerFormat, NoTape, TraceNotFound
from support.traces import CLI, contents, run


def outcome(spans, original, file):
    """ "exact", "ends early" for a true start of the tape that says it is only that, or the error."""
    file.write_bytes(otlp_line(spans))
    try:
        tape = load(original.trace_id, file)
    except (DamagedTape, NewerFormat, NoTape, TraceNotFound) as error:
        return error
    if tape.closed:
        assert contents(tape) == contents(original)
        return "exact"
    assert contents(tape)[0] == contents(original)[0][: len(tape)]
    return "ends early"


def test_without_any_one_span_the_trace_is_blamed(good, tmp_path):
    spans, tape = find(good.file).run.spans, load(good.file)
    for lost in spans:
        result = outcome([span for span in spans if span is not lost], tape, tmp_path / "trace")
        if wire.OUTCOME_ATTRIBUTE in lost.attributes:  # this is also how a killed run looks
            assert result == "ends early"
        else:
            assert "The pipeline dropped" in str(result)


@pytest.mark.parametrize(
    ("harm", "blame"),
    [
        (lambda text: text[: len(text) // 2], "was cut at"),
        (lambda text: "****", "was masked"),
        (lambda text: text[:35] + "****" + text[50:], "was masked"),
    ],
)
def test_with_any_one_attribute_cut_or_masked_the_trace_is_blamed(good, tmp_path, harm, blame):
    spans, tape = find(good.file).run.spans, load(good.file)
    for span in spans:
        for name, value in span.attributes.items():
            span.attributes[name] = harm(str(value))
            result = outcome(spans, tape, tmp_path / "trace")
            assert blame in str(result) if wire.is_tape(name) else result == "exact"
            span.attributes[name] = value


def test_shuffled_and_repeated_spans_export_to_the_same_bytes(good, tmp_path):
    spans = find(good.file).run.spans * 3
    random.Random(0).shuffle(spans)
    (tmp_path / "rotated").mkdir()
    for number in range(3):
        batches = [spans[number::6], spans[number + 3 :: 6]]
        (tmp_path / "rotated" / f"{number}.jsonl").write_bytes(b"".join(map(otlp_line, batches)))
    for source, output in (good.file, "a.jsonl"), ("rotated", "b.jsonl"):
        result = run([*CLI, "export", good.trace_id, "--from", source, "-o", output], tmp_path)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "a.jsonl").read_bytes() == (tmp_path / "b.jsonl").read_bytes()


def harm_at_random(spans, chance):
    span = chance.choice(spans)
    name = chance.choice(list(span.attributes) or ["other"])
    value = str(span.attributes.get(name, ""))
    at = chance.randrange(len(value) + 1)
    match chance.randrange(11):
        case 0:
            spans.remove(span)
        case 1:
            spans.append(copy.deepcopy(span))
        case 2:
            chance.shuffle(spans)
        case 3:
            span.attributes.pop(name, None)
        case 4:
            span.attributes[name] = value[:at]
        case 5:
            span.attributes[name] = value[:at] + chance.choice("0a*:é ") + value[at + 1 :]
        case 6:
            span.attributes[name] = chance.choice([0, 1.5, True, "", value.lower()])
        case 7:
            span.attributes[name] = chance.choice([*chance.choice(spans).attributes.values(), ""])
        case 8:
            span.start_ns, span.end_ns = chance.randrange(1 << 63), 0
        case 9:
            span.name, span.parent_id = span.name.lower(), None
        case 10:
            span.attributes = {key: str(value) for key, value in span.attributes.items()}


@settings(
    max_examples=500,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(seed=st.integers(0, 1 << 32), harms=st.integers(1, 4))
def test_a_trace_damaged_at_random_loads_exactly_or_is_refused_by_name(good, tmp_path, seed, harms):
    spans, chance = find(good.file).run.spans, random.Random(seed)
    for _ in range(harms):
        harm_at_random(spans, chance)
    result = outcome(spans, load(good.file), tmp_path / "trace")
    assert result in ("exact", "ends early") or good.trace_id in str(result) or "upgrade" in str(result)


def test_a_file_with_bytes_changed_at_random_raises_only_our_errors(good, tmp_path):
    tape, chance = load(good.file), random.Random(0)
    for _ in range(300):
        data = bytearray(good.file.read_bytes())
        line = chance.choice([0, *(at for at, byte in enumerate(data[:-1]) if byte == 10)])
        data[min(line + chance.randrange(700), len(data) - 1)] = chance.choice(b'{}[]",:\n\0\xff09ae-')
        (tmp_path / "trace").write_bytes(data)
        try:
            loaded = load(good.trace_id, tmp_path / "trace")
        except DamagedTape:
            continue
        assert not loaded.closed or contents(loaded) == contents(tape)
