"""Compares the response that an application gives on replay with the recorded one."""

from __future__ import annotations

import re

from otel_replay._data.difference import Difference, differences, parse
from otel_replay._data.text import line
from otel_replay._redaction import csrf, tokens
from otel_replay._replay.session import Replay
from otel_replay._report import divergence, outputs, verdict
from otel_replay._report.divergence import Divergence
from otel_replay._web import credentials
from otel_replay._web.exchange import Headers
from otel_replay._web.recorded import Answer, Request
from otel_replay.errors import Diverged

_VARYING_HEADER = re.compile(
    r"date|time|timing|expires|modified|etag|cookie|server|trace|span|b3|-id$|security-policy"
)
_UNORDERED_HEADER = re.compile(r"allow|vary|access-control-.*")  # lists that are often made from a set


def compare(replay: Replay, request: Request, recorded: Answer, now: Answer) -> None:
    """Fail a strict replay if its response is not the recorded one. Any other reports the difference."""
    replay.report.compared.append("response")
    body = now.body or b""
    if now.status == recorded.status and replay.tape.format > 1:
        _compare_headers(replay, recorded.headers, now.headers)
    if now.status == recorded.status and replay.tape.format > 2:
        _compare_sessions(replay, recorded.headers, now.headers)
    if now.status != recorded.status:
        found = _other_status(replay, request, recorded.status, now.status)
    elif recorded.body is None:
        replay.mark_inexact("the response's body was not kept, so only its status was compared")
        return
    elif body == recorded.body or replay.matcher.redactor.same_but_for_secrets(recorded.body, body):
        replay.report.inexact += outputs.hidden("the response", csrf.left_out(recorded.body))
        replay.report.inexact += verdict.other_claims("the response", recorded.body, body)
        return
    else:
        found = _other_body(replay, recorded.body, body)
    if replay.options.strict:
        replay.fail(Diverged(str(found), found))
    else:
        replay.report.divergences.append(found)


def _compare_headers(replay: Replay, recorded: Headers, now: Headers) -> None:
    """Name the first header that both responses have with other values, such as a redirect's `Location`.

    One that only one of them has is mostly a middleware's that is set up differently here.
    """
    old, new = ({name.lower(): _in_order(name, value) for name, value in each} for each in (recorded, now))
    for name in old:
        if new.get(name, old[name]) != old[name] and not _VARYING_HEADER.search(name):
            was, became = Difference((), old[name], new[name]).windows()
            replay.mark_inexact(
                f'the response\'s header {line(name, 60)} differs: was "{was}", now "{became}"'
            )
            return


def _in_order(name: str, value: str) -> str:
    """Return a header's value, with its items sorted if their order means nothing."""
    is_set = _UNORDERED_HEADER.fullmatch(name.lower())
    return ", ".join(sorted(item.strip() for item in value.split(","))) if is_set else value


def _compare_sessions(replay: Replay, recorded: Headers, now: Headers) -> None:
    """Name each cookie in which the two responses leave different signed sessions, or only one does."""
    old, new = _sessions(recorded), _sessions(now)
    for name in old | new:
        before, after = old.get(name, b""), new.get(name, b"")
        if before != after and not replay.matcher.redactor.same_but_for_secrets(before, after):
            texts = (each.decode(errors="replace") for each in (before, after))
            was, became = Difference((), *texts).windows()
            replay.mark_inexact(
                f'the session in the cookie {line(name, 60)} differs: was "{was}", now "{became}"'
            )


def _sessions(headers: Headers) -> dict[str, bytes]:
    """Return what each signed session that a response sets says, by the name of its cookie."""
    cookies = (value.partition("=") for name, value in headers if name.lower() == "set-cookie")
    found = {name: tokens.session_in(value.encode(errors="replace")) for name, _, value in cookies}
    return {name: said for name, said in found.items() if said}


def _other_status(replay: Replay, request: Request, recorded: int, now: int) -> Divergence:
    """Describe a change of status, which a redacted credential may have caused."""
    found = divergence.simple(replay.tape, divergence.Reason.OUTCOME, None, "", "")
    found.what, found.recorded, found.now = "the response's status differs", str(recorded), str(now)
    found.advice = credentials.advice(request, now) or found.advice
    return found


def _other_body(replay: Replay, recorded: bytes, now: bytes) -> Divergence:
    """Describe the first difference between two bodies."""
    found = divergence.simple(replay.tape, divergence.Reason.OUTCOME, None, "", "")
    found.what = "the response's body differs"
    if first := next(iter(differences(parse(recorded), parse(now))), None):
        found.recorded, found.now = first.windows()
    return found
