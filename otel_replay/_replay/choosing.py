"""Decides, for each call of a replay, where its result comes from: the tape, or the real thing."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from otel_replay._boundary import Call, OpenStep, Scope
from otel_replay._data.modes import Match
from otel_replay._redaction import Redactor, has_placeholder
from otel_replay._replay.matching import NO_LEVEL, CallKey, Matcher
from otel_replay._replay.options import Options
from otel_replay._replay.status import Status
from otel_replay._replay.steps import LiveStep, SteppedIntoStep, TapedStep
from otel_replay._report import divergence, verdict
from otel_replay._report.divergence import Reason
from otel_replay._schedule.pacing import Pacer
from otel_replay.errors import Diverged, Refused
from otel_replay.tape import Note, Step

_BUILT_EARLIER = (
    "An earlier run of the process may have made this call and kept its result, as a lazy singleton does. "
    "Put @functools.cache on the function that builds it, or call it at start-up, or make its user a tool."
)


class Chooser:
    """Pairs each call with a recorded step or lets it run for real, and opens the step that does so.

    `levels` gives the number of each tool that is stepped into, by the name of its body's task.
    """

    def __init__(
        self, status: Status, options: Options, matcher: Matcher, pacer: Pacer, levels: dict[str, int]
    ) -> None:
        self.calls = 0
        self.forked = False  # a call has run for real because of `fork_at`
        self._status, self._tape, self._report = status, status.tape, status.report
        self._options = options
        self._matcher = matcher
        self._pacer = pacer
        self._levels = levels
        self._passed_over: set[int] = set()

    def choose(
        self, request: CallKey, scope: Scope, site: str, admit: Callable[[], None]
    ) -> tuple[Step | None, bool]:
        """Return the call's recorded step, if any, and whether it runs for real. Raise if neither.

        `admit` raises if the call may not run for real, before it is counted as having done so.
        """
        options, matcher, call = self._options, self._matcher, request.call
        if scope.live and call.kind != "tool":
            refuse_placeholders(request, matcher.redactor, site)
            admit()
            return None, True
        self.calls += 1
        level = NO_LEVEL if scope.live else self._levels.get(scope.root, 0)
        step = None if self._status.run_ended else matcher.find(request, scope.task, level)
        expected = step or next(matcher.unused(scope.task, level), None)
        number = expected.number if expected else max(self.calls, self._last_number + 1)
        forked = options.fork_at is not None and (number >= options.fork_at or (self.forked and not step))
        may_run = (forked and number not in options.replaced) or (options.match is Match.LOOSE and not step)
        if may_run and options.permits(call) and not self._status.run_ended:
            refuse_placeholders(request, matcher.redactor, site)
            admit()
            # Calls that were added push the others on, as they do in the new trace.
            place = number if forked else max(number, self.calls)
            self._report.live.append(request.as_step(place, scope.task, site))
            if forked and not self.forked:
                self.forked = True
                self._pacer.give_up()
            if forked and not step and expected and expected.kind == call.kind:
                step = expected if call.kind == "model" or expected.name == call.name else None
            if step:  # the live call takes its place
                matcher.use(step)
            return step, True
        if step is None:
            step = self._nearest(request.as_step(number, scope.task, site), level, may_run)
        matcher.use(step)
        return step, False

    @property
    def _last_number(self) -> int:
        return self._tape.steps[-1].number if self._tape.steps else 0

    def _nearest(self, now: Step, level: int, tried_live: bool) -> Step:
        """Return the step that answers a changed call where the options tolerate that, or else raise."""
        tape = self._tape
        if self._status.run_ended:
            text = "The recorded run has ended, and this call is no part of it."
            raise self._status.diverged(Reason.MISSING, now, now.site, text)
        unused = list(self._matcher.unused(now.task, level))
        if self._options.match is Match.ORDERED or now.number in self._options.replaced:
            alike = [step for step in unused if step.kind == now.kind]
            named = [s for s in alike if s.name == now.name] or (alike if now.kind == "model" else [])
            if named:
                self._report.divergences.append(divergence.changed(tape, now, named[0]))
                return named[0]
        if not tape.closed and not any(step.task == now.task for step in unused):
            raise verdict.tape_ended(tape)
        why = "It may have side effects, so it does not run live." if tried_live else ""
        found = divergence.unmatched(tape, now, unused, self._matcher.used[level], why)
        if Note.LATER_RUN in tape.notes and now.kind != "model" and _is_extra(found, now, unused):
            found.hint = _BUILT_EARLIER
        raise Diverged(str(found), found)

    def go_live(self, call: Call, step: Step | None, scope: Scope) -> tuple[OpenStep, str]:
        """Open a call that runs for real in the place of `step`. Return it and its body's task."""
        if step:
            self._pacer.order.drop(step.positions)
        if call.kind != "tool":
            return LiveStep(self._pacer, None), ""
        taken = {step.inner for step in self._tape.steps}
        inner = next(name for n in itertools.count() if (name := f"l{self.calls}.{n}") not in taken)
        return LiveStep(self._pacer, Scope(scope.session, inner, live=True), call.read_only), inner

    def serve(self, call: Call, step: Step, scope: Scope) -> tuple[OpenStep, str]:
        """Open the recorded `step` for a call. Return it and its body's task."""
        self._pacer.begin(step)
        self._report.served.append(step.number)
        if replacement := self._options.replaced.get(step.number):
            self._status.mark_inexact(f"the result of step {step.number} was replaced")
            return TapedStep(self._status, self._pacer, call, replacement, scope.task), step.inner
        if step.inner in self._levels and step.kind == "tool":
            return SteppedIntoStep(self._status, self._pacer, self._matcher.redactor, step, scope), step.inner
        verdict.note_redactions(self._report, step)
        earlier = next(self._matcher.unused(step.task), None)
        if earlier and earlier.number < step.number:
            self._passed_over.add(earlier.number)
        if step.number in self._passed_over:
            self._status.mark_inexact(f"step {step.number} came later than it did in the recording")
        return TapedStep(self._status, self._pacer, call, step, scope.task), step.inner


def refuse_placeholders(request: CallKey, redactor: Redactor, site: str) -> None:
    """Refuse a live call that would send a placeholder for a secret, or a key that the tape chose."""
    call = request.call
    call.headers = list(call.headers)
    sent = " ".join([call.target, *(value for _, value in call.headers)]).encode(errors="replace")
    if redactor.holds_lent(sent + b" " + call.body):
        raise Refused(
            f"Replay refused to run {request.labels[0]} live ({site}): it would be given a key of this "
            "machine's that the tape asked for as the request's credential. If you trust the trace, give "
            "that header yourself, with otel_replay.web.resend(player, app, headers=...)."
        )
    if call.kind != "model" and (has_placeholder(sent) or has_placeholder(call.body)):
        raise Refused(
            f"Replay refused to run {request.labels[0]} live ({site}): it would be given a redaction "
            "placeholder in place of a secret. Set the secret's variable, or fork before the step that "
            "fetched it."
        )


def _is_extra(found: divergence.Divergence, now: Step, unused: list[Step]) -> bool:
    """Tell whether a call seems to be one more than the tape has, and no recorded one that has changed."""
    function = now.site.partition(" in ")[2]
    is_elsewhere = all(step.site.partition(" in ")[2] != function for step in unused)
    return found.reason is Reason.MISSING or (found.reason is Reason.CHANGED and is_elsewhere)
