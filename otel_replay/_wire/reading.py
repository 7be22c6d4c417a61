"""Finds the runs in a trace's spans, and proves each one's events whole before decoding them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from otel_replay._data.spans import RunSummary, Span
from otel_replay._wire import pieces
from otel_replay._wire.decoding import decode
from otel_replay.errors import DamagedTape, MissingSpans
from otel_replay.tape import Tape


@dataclass
class RunSpans:
    """The spans that carry one run's tape, each once, in a fixed order."""

    trace_id: str
    run_id: str
    spans: list[Span] = field(default_factory=list)

    @property
    def summary(self) -> RunSummary:
        """What a listing shows of the run, read without decoding its tape."""
        own = next((span for span in self.spans if pieces.OUTCOME_ATTRIBUTE in span.attributes), None)
        steps = sum(span is not own and span.name != pieces.SPILL_NAME for span in self.spans)
        claimed = str(own.attributes.get(pieces.STEPS_ATTRIBUTE, "")) if own else ""
        return RunSummary(
            self.trace_id,
            self.run_id,
            own.name if own else "",
            self.spans[0].service,
            min(span.start_ns for span in self.spans),
            max(span.end_ns for span in self.spans),
            int(claimed) if claimed.isdecimal() and len(claimed) < 10 else steps,
            own is not None and (own.error or own.attributes[pieces.OUTCOME_ATTRIBUTE] == "failed"),
            own is not None,
        )

    def tape(self) -> Tape:
        """Decode the tape. Raise `MissingSpans`, another `DamagedTape`, or `NewerFormat` if that fails."""
        tape = decode(self.trace_id, self.run_id, self._events())
        if not tape.closed and self.summary.closed:
            raise self._missing("the end of the tape is")
        return tape

    def _events(self) -> Iterator[tuple[bytes, Span]]:
        """Return each event's bytes and span in order, once it is certain that none is damaged or lost."""
        found: dict[tuple[int, int], tuple[pieces.Piece, Span]] = {}
        damage = ""
        for span in self.spans:
            for name, value in span.attributes.items():
                if not pieces.is_tape(name):
                    continue
                try:
                    piece = pieces.parse(value)
                except DamagedTape as error:
                    damage = damage or f"attribute {name[:40]!a} of span {span.span_id} {error}"
                    continue
                if piece.run_id != self.run_id:
                    continue
                if found.setdefault((piece.event, piece.number), (piece, span))[0] != piece:
                    raise self._damaged(f"it holds two versions of event {piece.event}")
        by_id = {span.span_id: span for span in self.spans}
        events: list[tuple[list[bytes], Span]] = []
        while (len(events), 0) in found:
            first, span = found[len(events), 0]
            whole = [found.get((first.event, n)) for n in range(min(first.of, len(found) + 1))]
            if not whole or None in whole:
                break
            if span.name == pieces.SPILL_NAME:  # the step's attributes are on its own span
                span = by_id.get(span.parent_id or "", span)
            events.append(([entry[0].text for entry in whole if entry], span))
        unread = [event for event, _ in found if event >= len(events)]
        ended = bool(events) and not unread and self.summary.closed
        if damage and not (ended and self._has_sound_copies()):
            raise self._damaged(damage)
        # A process that was killed may have written only the start of its last event.
        if not events or (unread and max(unread) > len(events)):
            raise self._missing(f"event {len(events)} of its tape is")
        return ((pieces.join(texts), span) for texts, span in events)

    def _has_sound_copies(self) -> bool:
        """Whether each damaged attribute also came undamaged, by another route."""
        sound: dict[tuple[str, str], bool] = {}
        for span in self.spans:
            for name, value in span.attributes.items():
                if pieces.is_tape(name):
                    try:
                        sound[span.span_id, name] = bool(pieces.parse(value))
                    except DamagedTape:
                        sound.setdefault((span.span_id, name), False)
        return all(sound.values())

    def _damaged(self, what: str) -> DamagedTape:
        return DamagedTape(f"Trace {self.trace_id} was damaged on its way: {what}.")

    def _missing(self, what: str) -> MissingSpans:
        """Return the error for a lost part, with its likely cause."""
        dropped = sum(span.dropped_attributes for span in self.spans)
        cause = (
            f"The pipeline dropped {dropped} attributes; raise its limit on attributes a span"
            if dropped
            else "The pipeline dropped a span or an attribute, or has not delivered it yet"
        )
        return MissingSpans(
            f"Trace {self.trace_id} is damaged: {what} missing. {cause}. `otel-replay check` tests it."
        )


def runs(spans: Iterable[Span]) -> list[RunSpans]:
    """The runs that have a tape among `spans`, oldest first."""
    everything = list(spans)
    closing = {(s.trace_id, s.span_id) for s in everything if pieces.OUTCOME_ATTRIBUTE in s.attributes}
    found: dict[tuple[str, str], RunSpans] = {}
    owners: dict[tuple[str, str | None], str] = {}
    strays = []

    def add(span: Span, run_id: str) -> None:
        key = span.trace_id, run_id
        (found.get(key) or found.setdefault(key, RunSpans(*key))).spans.append(span)
        owners[span.trace_id, span.span_id] = run_id

    for span in everything:
        values = [value for name, value in span.attributes.items() if pieces.is_tape(name)]
        run_id = next(filter(None, map(pieces.run_of, values)), None)
        if run_id:
            add(span, run_id)
        elif values:
            strays.append(span)
    for span in strays:  # so damaged that only their place in the trace tells whose they are
        siblings = [run_id for trace_id, run_id in found if trace_id == span.trace_id]
        if (span.trace_id, span.span_id) in closing:
            add(span, span.span_id)
        elif (span.trace_id, span.parent_id) in owners:
            add(span, owners[span.trace_id, span.parent_id])
        else:
            add(span, siblings[0] if len(siblings) == 1 else span.parent_id or span.span_id)
    parents = {
        (span.trace_id, span.parent_id): run.run_id
        for run in found.values()
        for span in run.spans
        if span.name == pieces.SPILL_NAME
    }
    for span in everything:  # a step's or run's own span, with all of its pieces spilled or dropped
        key = span.trace_id, span.span_id
        if key not in owners and (key in parents or (key in closing and key in found)):
            add(span, span.span_id if key in closing else parents[key])
    for run in found.values():
        run.spans = _each_once(run.spans)
    return sorted(found.values(), key=lambda run: (run.spans[0].start_ns, run.run_id))


def _each_once(spans: list[Span]) -> list[Span]:
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start_ns, span.span_id)):
        if not kept or span != kept[-1]:
            kept.append(span)
    return kept
