"""A run goes along with each item that it puts on a queue, to a worker that is no part of that run.

The worker is a task of the run from when it takes the item until it asks that queue for the next.
Streams put every token on a queue, so these patches are plain functions that handle their own faults.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from otel_replay._boundary import Patcher, Role, Scope, current, enter, failsafe, fault, require
from otel_replay._boundary.callsite import Origin, origin, origins
from otel_replay._boundary.errands import Errand, errand
from otel_replay._boundary.scope import entered, is_the_process, own_scope
from otel_replay._boundary.tracebacks import tasks_user_frame
from otel_replay._data.tasks import Label, child_name
from otel_replay._instrumentors.concurrency.points import SyncPoint
from otel_replay._instrumentors.concurrency.unfinished import Unfinished, wait_at

_SENDERS = "_otel_replay_senders"  # an attribute of a queue, while it holds an item of a run
_WHAT = "an item of a queue"

# What it takes to make an item's scope, which few items need: its sender, its name and the user's frame.
_Ticket = tuple[Scope, str, FrameType | None]
# By the id of each item in a queue, and once for each time that it is there.
_Senders = dict[int, deque[_Ticket | None]]


class _Visit(NamedTuple):
    """A worker's time in the run of an item."""

    source: object  # the queue
    scope: Scope
    home: Scope | None  # the scope that it had before


_visit: ContextVar[_Visit | None] = ContextVar("otel_replay.visit", default=None)


def _caller(frame: FrameType) -> tuple[Origin, FrameType]:
    """Return the function that uses a queue, and its frame."""
    while True:
        found = origins.get(id(frame.f_code)) or origin(frame)
        passes_on = found.relays_starts or found.package == "queue"
        if not passes_on or found.name == "asyncio.events:Handle._run" or (above := frame.f_back) is None:
            return found, frame
        frame = above


def _ticket(item: object, sender: Scope, label: Label) -> _Ticket | None:
    """Return the ticket of an item, or None if it is no work of a run's."""
    session = sender.session
    if item is None or session.ended or is_the_process(sender):  # None tells a worker to stop
        return None
    owner, frame = _caller(sys._getframe(2))
    if not owner.records_waits or _is_logging(frame):
        return None
    name = sender.name(label.made_by(owner.package))
    return sender, name, tasks_user_frame() if session.follows_frames else None


def _scope_of(ticket: _Ticket) -> Scope | None:
    """Return the scope in which to work on an item."""
    sender, name, frame = ticket
    if sender.session.format == 1:
        return sender.session.background
    scope = Scope(sender.session, name, sender.live)
    scope.started_in = frame or sender.started_in
    return scope


def _is_logging(frame: FrameType | None) -> bool:
    """Tell whether a log handler of the user's own has the item, which is a few frames beneath `handle`."""
    for _ in (1, 2, 3, 4):
        frame = frame and frame.f_back
        if frame and frame.f_code.co_qualname == "Handler.handle":
            return True
    return False


def _note_sender(source: Any, item: object, ticket: _Ticket | None) -> None:
    attributes = source.__dict__
    items = source.queue if hasattr(source, "queue") else source._queue
    senders: _Senders | None = attributes.get(_SENDERS)
    if senders is not None and len(items) > 1:  # the program may have cleared the queue by hand
        senders.setdefault(id(item), deque()).append(ticket)
    elif ticket is None:
        attributes.pop(_SENDERS, None)
    elif len(items) == 1 and item is next(iter(items)):
        attributes[_SENDERS] = {id(item): deque((ticket,))}
    else:
        senders = {}
        attributes[_SENDERS] = senders
        for each in items:
            senders.setdefault(id(each), deque()).append(None)
        if id(item) in senders:
            senders[id(item)][-1] = ticket


def _receive(source: Any, item: object, newest_first: bool) -> None:
    senders: _Senders = source.__dict__[_SENDERS]
    tickets = senders.get(id(item))
    ticket = (tickets.pop() if newest_first else tickets.popleft()) if tickets else None
    if not tickets:
        senders.pop(id(item), None)
    if not senders:
        del source.__dict__[_SENDERS]
    if ticket is None:
        return
    own, session = own_scope(), ticket[0].session
    if own is not None and own.session is session and not session.replaying:
        return
    scope = _scope_of(ticket)
    if scope is None or scope.session.ended:
        return
    point = child_name(scope.task, Label.WAITS.made_by("queue"), 1)  # it blocks nobody
    if own is not None and own.session is scope.session:
        # A script that is run again starts its worker inside the replay. The tape knows that it is older.
        if not scope.session.will_reach(point):
            return
    elif not _is_worker(own, scope, item):
        return
    SyncPoint(scope, point).reach()
    earlier = _visit.get()
    _visit.set(_Visit(source, scope, earlier.home if earlier and earlier.scope is entered() else entered()))
    enter(scope)


def _is_worker(own: Scope | None, sender: Scope, item: object) -> bool:
    """Tell whether the caller is the user's worker, or a library's that is to call the user's function.

    Other code only takes what a run has produced: the main thread or task, a server, an exporter.
    """
    if own is not None and not (is_the_process(own) or _may_serve_others(own, sender)):
        return False
    owner, frame = _caller(sys._getframe(2))
    is_users = owner.role is Role.USER or (owner.role is Role.LIBRARY and _holds_users_function(item))
    if not is_users or errand(frame) is Errand.OTHER:
        return False
    asyncio = sys.modules.get("asyncio")
    if asyncio and asyncio._get_running_loop() and (task := asyncio.current_task()):
        return not any(
            getattr(done, "__name__", "") == "_run_until_complete_cb" for done, _ in task._callbacks or ()
        )
    return threading.current_thread() is not threading.main_thread()


def _may_serve_others(own: Scope, sender: Scope) -> bool:
    """Tell whether a task of one run can be a worker for another's, as one that a request has started is."""
    if own.session.replaying or sender.session.replaying:
        return own.session.replaying and sender.session.replaying
    unfinished = own.session.states.get(Unfinished)
    return unfinished is not None and own.task in unfinished.started and unfinished.on_end is not None


def _holds_users_function(item: Any) -> bool:
    """Tell whether an item is a function of the user's, or a tuple that holds one."""
    for part in item if type(item) is tuple else (item,):
        function = part.func if type(part) is functools.partial else part
        function = function.__func__ if type(function) is MethodType else function
        if type(function) is FunctionType and type(function := inspect.unwrap(function)) is FunctionType:
            running: Any = SimpleNamespace(f_code=function.__code__, f_globals=function.__globals__)
            if origin(running).role is Role.USER:
                return True
    return False


def _go_home(visit: _Visit) -> None:
    _visit.set(None)
    if entered() is visit.scope:
        enter(visit.home)
    visit.scope.session.rest(visit.scope, ended=True)


def _sending(
    add: Callable[[Any, Any], None], label: Label, patch: Patcher, landed: Callable[[], None] | None
) -> Callable[[Any, Any], None]:
    """Return a queue's `_put`, which no other `_put` or `_get` of that queue overlaps."""
    is_finalizing = sys.is_finalizing  # a finaliser may use a queue after Python has emptied this module

    @functools.wraps(add)
    def put(source: Any, item: Any) -> None:
        add(source, item)
        if patch.on and not is_finalizing():
            try:
                if landed:
                    landed()
                if (scope := current()) or _SENDERS in source.__dict__:
                    _note_sender(source, item, _ticket(item, scope, label) if scope else None)
            except Exception as error:
                fault(error, _WHAT)

    return put


def _receiving(take: Callable[[Any], Any], newest_first: bool, patch: Patcher) -> Callable[[Any], Any]:
    """Return a queue's `_get`. A worker that has waited since before any patch calls it too."""
    is_finalizing, senders = sys.is_finalizing, _SENDERS

    @functools.wraps(take)
    def get(source: Any) -> Any:
        if senders not in source.__dict__ or not patch.on or is_finalizing():
            return take(source)
        with failsafe(_WHAT):
            if scope := current():  # it is busy before the queue is seen to be empty
                wait_at(scope, None)
        item = take(source)
        try:
            _receive(source, item, newest_first)
        except Exception as error:
            fault(error, _WHAT)
        return item

    return get


def _starts_to_wait(source: Any, args: Any, kwargs: Any) -> Scope | None:
    """Return the calling task if it is about to wait at a queue with no timeout, as an idle worker does."""
    scope = current()
    if scope is None or args or kwargs or Unfinished not in scope.session.states:
        return None
    wait_at(scope, source)
    return scope


def _get_at_home(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `Queue.get` that first ends the caller's visit to the run of that queue's last item."""
    visiting, is_finalizing = _visit.get, sys.is_finalizing

    def get(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (visit := visiting()) and visit.source is self and not is_finalizing():
            with failsafe(_WHAT, visit.scope.session):
                _go_home(visit)
        try:
            waiter = None if is_finalizing() else _starts_to_wait(self, args, kwargs)
        except Exception as error:
            waiter = None
            fault(error, _WHAT)
        if waiter is None:
            return original(self, *args, **kwargs)
        try:
            return original(self, *args, **kwargs)
        finally:
            with failsafe(_WHAT):
                wait_at(waiter, None)

    async def aget(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (visit := visiting()) and visit.source is self and not is_finalizing():
            with failsafe(_WHAT, visit.scope.session):
                _go_home(visit)
        try:
            waiter = None if is_finalizing() else _starts_to_wait(self, args, kwargs)
        except Exception as error:
            waiter = None
            fault(error, _WHAT)
        if waiter is None:
            return await original(self, *args, **kwargs)
        try:
            return await original(self, *args, **kwargs)
        finally:
            with failsafe(_WHAT):
                wait_at(waiter, None)

    return functools.update_wrapper(aget if inspect.iscoroutinefunction(original) else get, original)


def follow_items(
    module: ModuleType, label: Label, patch: Patcher, landed: Callable[[], None] | None = None
) -> None:
    """Patch the insides of the queues of `module`, which is `queue` or `asyncio`.

    `landed` is called as each item is added, under the queue's own lock.
    """
    for cls in (module.Queue, module.LifoQueue, module.PriorityQueue):
        require(cls, "_put", "_get")
        patch.set(cls, "_put", _sending(cls._put, label, patch, landed))
        patch.set(cls, "_get", _receiving(cls._get, cls is module.LifoQueue, patch))


def follow_workers(module: ModuleType, patch: Patcher) -> None:
    """Patch `Queue.get`. This comes after its other patches, which have to see the worker at home."""
    patch.set(module.Queue, "get", _get_at_home(module.Queue.get))
