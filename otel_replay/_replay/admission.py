"""Lets what runs for real reach only the servers that this machine vouches for, whatever gave the address.

A plain GET, which carries no credential, may go anywhere: an agent fetches what its search has found.
"""

from __future__ import annotations

import functools
import ipaddress
import os
import re
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from otel_replay._boundary import Call, Session, callsite, guarding, untracked
from otel_replay._boundary.supplied import before_live, supplied
from otel_replay._data.text import line
from otel_replay._redaction import Redactor
from otel_replay._replay.addresses import server_of
from otel_replay._replay.vouching import vouches_for
from otel_replay.errors import Refused

# Any other header may hold a credential.
_PLAIN_HEADER = re.compile(
    r"accept(?:-.*)?|host|user-agent|(?:proxy-)?connection|keep-alive|te|content-(?:length|type)|cache-control"
    r"|pragma|range|if-.*|referer|origin|dnt|priority|sec-(?:fetch|ch)-.*|upgrade-insecure-requests"
    r"|traceparent|tracestate|baggage|sentry-trace|b3|x-b3-.*|x-datadog-.*",
    re.IGNORECASE,
)
_is_fetching = ContextVar("otel_replay.fetching", default=True)  # false after any call but a plain GET
_watching: weakref.WeakSet[Admission] = weakref.WeakSet()


class Admission:
    """Checks the live calls of the replay `session`, and the connections that are made while `is_live()`.

    `refuse` ends the replay at a connection.
    """

    def __init__(
        self,
        session: Session,
        redactor: Redactor,
        is_live: Callable[[], bool],
        refuse: Callable[[Refused], None],
    ) -> None:
        self._session, self._redactor, self._is_live, self._refuse = session, redactor, is_live, refuse
        self._vouched: set[tuple[str, int | None]] = set()
        self._fetched: set[tuple[str, int | None]] = set()  # the servers of plain GETs
        # The port of each name that was looked up, and whether it is vouched for. Its numbers are unknown.
        self._looked_up: set[tuple[int | None, bool]] = set()

    def check(self, call: Call, site: str) -> None:
        """Raise `Refused` unless the call may run for real.

        A request names its server. What a tool, a command or a query will reach can't be told beforehand.
        """
        session, server = self._session, _normal(*server_of(call)) if call.http else None
        what = line(call.name, 100) if call.kind != "http" else "a request"
        action = f"run {what} live" + f" ({site})" * bool(site)
        with untracked():
            _is_fetching.set(is_plain := call.http and self._is_plain(call))
            if server and is_plain:
                self._fetched.add(server)
            elif server and not self._is_vouched(*server):
                raise self._unknown(action, *server)
        if names := [
            name for name in sorted(supplied(session).addresses) if not server or "PROXY" in name.upper()
        ]:
            raise Refused(
                f"Replay refused to {action}: it may use the tape's {', '.join(names)}.\n"
                "  What runs for real takes its addresses from this machine, never from a tape.\n"
                f"Set your own here, or give {_options(names)}"
            )
        if server and "aiodns" in sys.modules:  # its look-ups raise no audit event
            self._looked_up.add((server[1], not is_plain))
        _watching.add(self)
        _listen()
        for listener in before_live:
            listener(session, call.kind, server)

    def _is_plain(self, call: Call) -> bool:
        call.headers = list(call.headers)
        if call.body or not call.target.startswith(("GET ", "HEAD ")):
            return False
        sent = "\n".join([call.target, *(f"{name}: {value}" for name, value in call.headers)])
        return all(_PLAIN_HEADER.fullmatch(name) for name, _ in call.headers) and (
            self._redactor.text(sent) == sent and self._redactor.url(call.target) == call.target
        )

    def _is_vouched(self, host: str, port: int | None) -> bool:
        if (host, port) not in self._vouched and vouches_for(supplied(self._session), host, port):
            self._vouched.add((host, port))
        return (host, port) in self._vouched

    def check_connection(self, host: str, port: int | None, is_look_up: bool) -> None:
        """Refuse what the check of a call can't see, such as its proxy or a tool's own socket."""
        if self._session.ended or not self._is_live() or guarding() is not None:
            return
        if callsite.caller(sys._getframe())[0] in (callsite.Role.TELEMETRY, callsite.Role.LOOKUP):
            return
        host, port = _normal(host, port)
        is_number, is_fetching = _is_number(host), _is_fetching.get()
        if is_number and not is_look_up and self._looked_up & {(port, True), (port, not is_fetching)}:
            return
        with untracked():
            is_fetched = is_fetching and (host, port) in self._fetched
            is_vouched = (host, port) in self._vouched or (not is_fetched and self._is_vouched(host, port))
        if not (is_vouched or is_fetched):
            site = callsite.call_site()
            self._refuse(self._unknown("make a live connection" + f" ({site})" * bool(site), host, port))
        elif not is_number:
            self._looked_up.add((port, is_vouched))

    def _unknown(self, action: str, host: str, port: int | None) -> Refused:
        server = self._redactor.text(line(host, 100)) + f":{port}" * bool(port)
        names = sorted(supplied(self._session).addresses)
        own = f"Give {_options(names)}" if names else "Put your own address where the program reads it"
        return Refused(
            f"Replay refused to {action}: nothing on this machine names {server!r}.\n"
            "  The address may come from the tape. What runs for real goes only to a server that your "
            "variables, source or files name.\n"
            f"{own}. If that server may have your keys and requests, name it in any variable: "
            "--env LIVE_SERVER=HOST:PORT"
        )


def _options(names: list[str]) -> str:
    return " ".join(f"--env {name}=VALUE" for name in names)


def _normal(host: str, port: int | None) -> tuple[str, int | None]:
    return host.lower().strip("[]").removesuffix("."), None if port in (80, 443) else port


def _is_number(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


@functools.cache
def _listen() -> None:
    """Add an audit hook, once for the process. It can't be taken off."""
    is_finalizing = sys.is_finalizing

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.getaddrinfo", "socket.connect") and not is_finalizing():
            address = arguments[1] if event == "socket.connect" else arguments
            if isinstance(address, tuple) and isinstance(address[0], str | bytes) and address[1]:
                port = int(address[1]) if str(address[1]).isdecimal() else None
                for admission in list(_watching):
                    admission.check_connection(os.fsdecode(address[0]), port, address is arguments)

    sys.addaudithook(hook)
