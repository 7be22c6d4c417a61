"""Answers, in the `replay` command, each call that the kernel holds for one sealed process."""

from __future__ import annotations

import os
import select
import socket
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from otel_replay._data.modes import Effect
from otel_replay._guard.kernel import attempts, channel, procfs, seccomp, stacks
from otel_replay._guard.kernel.attempts import Attempt
from otel_replay._guard.kernel.permits import Permits, is_dispensable
from otel_replay._guard.kernel.seccomp import Held, Listener
from otel_replay._guard.kernel.stacks import Caller
from otel_replay._guard.kernel.syscalls import Act

_PATIENCE, _PAUSE = 5.0, 0.05  # seconds to wait for a thread's stack, and for more of it
_MOST_ALLOWED = 8


@dataclass(frozen=True)
class Terms:
    """What the command permits, and how it hears of the rest. Both functions get the process's id first."""

    scratch: str
    allow: Collection[str]
    on_refusal: Callable[[int, str], None]  # with the message of the process's first refusal
    on_allowed: Callable[[int, str], None]  # with a clause about what `allow` or a live step has let happen


class Judge:
    """The judge of the process that has sent `hello` over `connection`. It raises if it can't see that."""

    def __init__(self, connection: socket.socket, hello: bytes, terms: Terms) -> None:
        _, process, self._library, *descriptors = channel.decode(hello)
        self._connection, self._terms, self._process = connection, terms, int(process)
        procfs.memory(self._process, 0, 0)
        self._inherited = {procfs.identity(self._process, int(number)) for number in descriptors} - {None}
        self._permits = Permits(terms.scratch)
        self._waiting: deque[Held] = deque()
        self._refused = False
        self._allowed: set[str] = set()

    def serve(self, listener: int, dumps: int) -> None:
        """Answer until the process and its children are gone. Its stacks arrive on the pipe `dumps`."""
        self._listener, self._dumps = Listener(listener), dumps
        self._connection.setblocking(False)
        self._poll = select.poll()
        for descriptor in (listener, self._connection):
            self._poll.register(descriptor, select.POLLIN)
        while self._waiting or self._listen():
            if self._waiting:
                self._answer(self._waiting.popleft())

    def _listen(self, timeout: float | None = None) -> bool:
        """Take in the next call and the notices before it. Return False if nothing more will come in time."""
        events = dict(self._poll.poll(None if timeout is None else timeout * 1000))
        state = events.get(self._listener.descriptor, 0)
        if state & select.POLLIN and (call := self._listener.receive()):
            self._waiting.append(call)
        with suppress(BlockingIOError, ConnectionError, KeyError):
            while message := self._connection.recv(channel.LONGEST):
                self._permits.note(message)
            self._poll.unregister(self._connection)
        return bool(events) and not state & select.POLLHUP

    def _answer(self, call: Held) -> None:
        if call.syscall.act is Act.EXECUTE:
            self._permits.on_execute(call.thread)
        try:
            found = list(attempts.of(call, self._process, self._inherited))
            doubtful = [attempt for attempt in found if not self._permits.cover(call, attempt)]
        except Exception as error:
            effect = Effect.FILES if call.syscall.places else Effect.NETWORK
            action = f"make a call of {call.syscall.name} that it could not read ({error})"
            found = doubtful = [Attempt(effect, action)]
        if any(map(is_dispensable, doubtful)):
            self._listener.deny(call)
            return
        is_lifted = bool(doubtful) and self._permits.is_lifted(doubtful[0].effect)
        if doubtful and (is_lifted or self._is_news(doubtful[0])):
            if not self._listener.still_holds(call):
                return
            call, caller = self._ask(call)
            if caller.importing or (is_lifted and caller.live):
                doubtful = []
            elif is_lifted and self._permits.is_lifted(doubtful[0].effect, bool(caller.site)):
                self._tell(call, doubtful[0], caller.site, "a live step that ran meanwhile")
                doubtful = []
            else:
                self._report(call, doubtful[0], caller.site)
        if doubtful and doubtful[0].effect not in self._terms.allow:
            self._listener.deny(call)
        elif self._listener.release(call):
            self._permits.spend(call, found)

    def _is_news(self, attempt: Attempt) -> bool:
        """Tell whether it matters who makes the attempt."""
        told = attempt.action in self._allowed or len(self._allowed) >= _MOST_ALLOWED
        return attempt.effect not in self._terms.allow or not told

    def _ask(self, call: Held) -> tuple[Held, Caller]:
        """Find out who makes a call. The signal interrupts it, so this also returns it as it is made anew."""
        if not self._signal(call.thread):
            return call, Caller()
        while self._listen(_PATIENCE):
            if self._waiting and self._waiting[-1][1:] == call[1:]:
                return self._waiting.pop(), stacks.caller(self._read_dump(0), self._library)
        return call, Caller()

    def _signal(self, thread: int) -> bool:
        """Have one of the process's own threads write its stack. Return False if it won't."""
        with suppress(OSError):
            caught, blocked = (
                procfs.has_signal(thread, mask, stacks.SIGNAL) for mask in ("SigCgt", "SigBlk")
            )
            if caught and not blocked and procfs.field(thread, "Tgid") == str(self._process):
                self._read_dump(0)
                seccomp.signal_thread(self._process, thread, stacks.SIGNAL)
                return True
        return False

    def _read_dump(self, pause: float) -> bytes:
        """Return what the process writes of its stacks, until it pauses for that many seconds."""
        dump = b""
        while select.select([self._dumps], [], [], pause)[0] and (more := os.read(self._dumps, 1 << 16)):
            dump += more
        return dump

    def _tell(self, call: Held, attempt: Attempt, site: str, cause: str) -> None:
        """Have the verdict say that `cause` has let a call happen, unless it names enough of them."""
        if attempt.action not in self._allowed and len(self._allowed) < _MOST_ALLOWED:
            self._allowed.add(attempt.action)
            clause = f"{cause} let {self._who(call.thread)} {attempt.action} for real"
            self._terms.on_allowed(self._process, f"{clause} ({site})" if site else clause)

    def _report(self, call: Held, attempt: Attempt, site: str) -> None:
        if self._refused:
            return
        if attempt.effect in self._terms.allow:
            self._tell(call, attempt, site, f"--allow {attempt.effect}")
            return
        who = self._who(call.thread)
        if not site and call.thread != self._process:
            site = self._main_threads_site()
        self._refused, text = True, _refusal(attempt, who, site)
        self._terms.on_refusal(self._process, text)
        with suppress(OSError):
            self._connection.send(os.fsencode(text))

    def _main_threads_site(self) -> str:
        """Return where the main thread is. It mostly waits for a child, or for a library's own thread."""
        self._read_dump(0)
        with suppress(OSError):
            if procfs.has_signal(self._process, "SigCgt", stacks.SIGNAL):
                # While it starts a child it blocks all signals, and takes this one just afterwards.
                seccomp.signal_thread(self._process, self._process, stacks.SIGNAL)
                select.select([self._dumps], [], [], _PATIENCE)
        site = stacks.caller(self._read_dump(_PAUSE), self._library).site
        return site and f"the main thread was at {site}"

    def _who(self, thread: int) -> str:
        with suppress(OSError):
            if procfs.field(thread, "Tgid") != str(self._process):
                return f"the child process {procfs.field(thread, 'Name')!r}"
        return "native code"


def _refusal(attempt: Attempt, who: str, site: str) -> str:
    return (
        f"Replay refused to {attempt.action}{f'   ({site})' if site else ''}\n"
        f"  The kernel stopped this call by {who}. "
        "The tape does not cover it, so it would have happened for real.\n"
        "Mark the function that makes it with @otel_replay.tool; recording again runs the program for real. "
        f"--allow {attempt.effect} makes it happen again, for real."
    )
