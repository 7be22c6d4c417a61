"""`otel-replay check`: send a probe run through the pipeline, and compare what comes back with what left."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import click

from otel_replay import _wire as wire
from otel_replay._data.spans import Span
from otel_replay._data.text import counted
from otel_replay._storage.sources.files import Files, weight
from otel_replay._storage.sources.names import TraceName
from otel_replay._storage.sources.places import default_source, open_source
from otel_replay._storage.sources.progress import polls
from otel_replay._storage.sources.settings import SOURCE, WAIT, seconds
from otel_replay.errors import DamagedTape, TraceNotFound, UsageError

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

# A process of its own, so that the probe leaves as an application's run does, flushed at exit.
# Random bytes can't be compressed, so the large result fills every attribute of its spans.
_PROBE = """
import importlib, os, sys
import otel_replay

size, *modules = sys.argv[1:]
for module in modules:
    try:
        importlib.import_module(module)
    except Exception as error:
        sys.exit(f"otel-replay: cannot import {module}: {error!r}")
otel_replay.instrument()

@otel_replay.tool(read_only=True)
def probe(size):
    return os.urandom(size)

with otel_replay.record("otel-replay check"):
    for size in [10] * 20 + [int(size)]:
        probe(size)
"""


@click.command()
@click.option("--from", "source", metavar="SOURCE", help=f"Where the pipeline ends. By default {SOURCE}.")
@click.option(
    "--import",
    "modules",
    metavar="MODULE",
    multiple=True,
    help="A module that sets the application's TracerProvider, to use in place of OTEL_EXPORTER_OTLP_*.",
)
@click.option(
    "--size",
    type=click.FloatRange(0.001, 64),
    default=1,
    show_default=True,
    metavar="MB",
    help="The probe's largest result. Give that of your largest run.",
)
def command(source: str | None, modules: tuple[str, ...], size: float) -> None:
    """Test that a tracing pipeline carries a tape unharmed.

    Records a probe run as the application would, reads it back, and names what was cut or dropped
    and the setting that mends it. Exits with 4 if the probe could not be replayed.
    """
    source = source or default_source()
    if not source or source == "-":
        raise UsageError(f"Name the back end or file where the pipeline ends, with --from or {SOURCE}.")
    if not modules and not any(map(os.environ.get, _ENDPOINTS)):
        raise UsageError(
            f"No pipeline is configured. Set {_ENDPOINTS[0]} as the application does, or name the module "
            "that sets its TracerProvider with --import."
        )
    patience = seconds(WAIT, 45)  # tail sampling holds a trace for 30 s
    sent = _send(modules, int(size * 1e6))
    trace_id = sent[0].trace_id
    click.echo(f"Sent trace {trace_id}: {counted(len(sent), 'span')}, {_size(sum(map(weight, sent)))}.")

    arrived = _read_back(source, sent, patience)
    if not arrived:
        raise TraceNotFound(
            f"No span of the probe arrived in {patience:g} s. Check the exporter's endpoint, protocol and "
            "headers, that the pipeline ends in this source and tenant, and that its sampling keeps "
            f"successful traces. If it is only slow, raise {WAIT}."
        )
    if faults := list(diagnose(sent, arrived)):
        raise DamagedTape("\n".join(["The pipeline harms tapes.", *(f"- {fault}" for fault in faults)]))
    wire.runs(arrived)[0].tape()
    click.echo("Every span came back whole. Runs of this size will replay from this source.")


def _send(modules: tuple[str, ...], size: int) -> list[Span]:
    """Record the probe. A store of its own tells exactly which spans left."""
    with tempfile.TemporaryDirectory() as store:
        settings = {"OTEL_REPLAY_STORE": store, "OTEL_REPLAY_KEEP": "all", "OTEL_TRACES_SAMPLER": "always_on"}
        probe = [sys.executable, "-c", _PROBE, str(size), *modules]
        failed = subprocess.run(probe, env=os.environ | settings, stdout=2).returncode
        runs = wire.runs(Files.at(store).spans())
    if failed or not runs:
        raise UsageError("The probe could not be recorded. Check the OTEL_* settings and any --import.")
    return runs[-1].spans


def _read_back(source: str, sent: list[Span], patience: float) -> list[Span]:
    """Poll the source until every span that was sent has arrived or time is up. Return those that did."""
    name, expected = TraceName(sent[0].trace_id), {span.span_id for span in sent}
    place, arrived = None, []
    for _ in polls(patience):
        with suppress(TraceNotFound):  # a Collector may not have made its file yet
            if place is None or isinstance(place, Files):
                place = open_source(source)
            arrived = list(place.spans(name))
        if expected <= {span.span_id for span in arrived}:
            break
    return arrived


def diagnose(sent: list[Span], arrived: list[Span]) -> Iterator[str]:
    """Each kind of harm once, with its cure."""
    copies = {span.span_id: span.attributes for span in arrived}
    came = [span for span in sent if span.span_id in copies]
    if lost := [span for span in sent if span.span_id not in copies]:
        start = f"{len(lost)} of {len(sent)} spans were dropped"
        smallest = min(map(weight, lost))
        if smallest > max(map(weight, came), default=smallest):
            yield (
                f"{start}: all those of {_size(smallest)} or more. Raise the limit on the size of a span or "
                "a trace, or record smaller spans with OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=16."
            )
        else:
            yield (
                f"{start}, after about {_size(sum(map(weight, came)))} had arrived. Cap the Collector's "
                "batches (`send_batch_max_size: 16`), and raise any limit on the size of a trace "
                "(Tempo's `max_bytes_per_trace`)."
            )

    kept_counts, cut_lengths, altered, stripped = [], [], 0, 0
    for span in came:
        copy = copies[span.span_id]
        pieces = {name: str(value) for name, value in span.attributes.items() if wire.is_tape(name)}
        if pieces.keys() - copy.keys():
            stripped += 1
            kept_counts.append(len(span.attributes.keys() & copy.keys()))
        for name in pieces.keys() & copy.keys():
            # Some back ends end a value that they cut with a note that says so.
            value = str(copy[name]).removesuffix("...").removesuffix("…")
            if value != pieces[name] and value and pieces[name].startswith(value):
                cut_lengths.append(len(value))
            elif copy[name] != pieces[name]:
                altered += 1
    if stripped and not any(wire.is_tape(name) for copy in copies.values() for name in copy):
        yield "Every attribute of the tape was removed. Allow otel_replay.* in the pipeline's filters."
    elif stripped:
        yield (
            f"Spans were cut to {counted(max(kept_counts), 'attribute')}. Raise that limit, or record with "
            f"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT={max(kept_counts)}."
        )
    if cut_lengths:
        yield (
            f"Attributes were cut at {min(cut_lengths):,} characters. Raise that limit, or record with "
            f"OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT={min(cut_lengths)}."
        )
    if altered:
        yield (
            f"Redaction masked or altered {counted(altered, 'attribute')}. Exempt the tape: in the "
            r"Collector's redaction processor, `ignored_key_patterns: ['^otel_replay\.']`."
        )


def _size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} KB"
