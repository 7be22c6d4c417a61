"""A run goes along with each item that it puts on a queue, to a worker that is no part of that run.

The worker is a task of the run from when it takes the item until it asks that queue for the next.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections import deque
from contextvars import ContextVar
from functools import partial
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from otel_replay._boundary import Patcher, Role, Scope, current, enter, require
from otel_replay._boundary.callsite import Origin, origin
from otel_replay._boundary.errands import Errand, errand
from otel_replay._boundary.scope import entered, is_the_process, own_scope
from otel_replay._data.tasks import Label, child_name
from otel_replay._instrumentors.concurrency.points import SyncPoint

_SENDERS = "_otel_replay_senders"  # an attribute of a queue, while it holds an item of a run
_QUEUES = ("queue:", "asyncio.queues:")

# By the id of each item in a queue, and once for each time that it is there: the scope to work on it in.
_Senders = dict[int, deque[Scope | None]]


class _Visit(NamedTuple):
    """A worker's time in the run of an item."""

    source: object  # the queue
    scope: Scope
    home: Scope | None  # the scope that it had before


_visit: ContextVar[_Visit | None] = ContextVar("otel_replay.visit", default=None)


def _caller(frame: FrameType) -> tuple[Origin, FrameType]:
    """Return the function that uses a queue, and its frame."""
    while ((found := origin(frame)).relays_starts or found.name.startswith(_QUEUES)) and frame.f_back:
        if found.name == "asyncio.events:Handle._run":
            break
        frame = frame.f_back
    return found, frame


def _put(label: Label, wrapped: Any, source: Any, args: Any, kwargs: Any) -> None:
    """The wrapper of a queue's `_put`, which no other `_put` or `_get` of that queue overlaps."""
    wrapped(*args, **kwargs)
    scope = current()
    _note_sender(source, args[0], scope and _scope_for(args[0], scope, label))


def _scope_for(item: object, sender: Scope, label: Label) -> Scope | None:
    """Return the scope in which to work on an item, or None if it is no work of a run's."""
    if item is None or sender.session.ended or is_the_process(sender):  # None tells a worker to stop
        return None
    owner, frame = _caller(sys._getframe(2))
    if not owner.records_waits or _is_logging(frame):
        return None
    if sender.session.format == 1:
        return sender.session.background
    return sender.child(label.made_by(owner.package))


def _is_logging(frame: FrameType | None) -> bool:
    """Tell whether a log handler of the user's own has the item, which is a few frames beneath `handle`."""
    for _ in range(4):
        frame = frame and frame.f_back
        if frame and frame.f_code.co_qualname == "Handler.handle":
            return True
    return False


def _note_sender(source: Any, item: object, scope: Scope | None) -> None:
    items = source.queue if hasattr(source, "queue") else source._queue
    senders: _Senders | None = vars(source).get(_SENDERS)
    if senders is None or len(items) == 1:  # the program may have cleared the queue by hand
        if scope is None:
            vars(source).pop(_SENDERS, None)
            return
        senders = {}
        vars(source)[_SENDERS] = senders
        for each in items:
            senders.setdefault(id(each), deque()).append(None)
        if id(item) in senders:
            senders[id(item)][-1] = scope
    else:
        senders.setdefault(id(item), deque()).append(scope)


def _take(newest_first: bool, wrapped: Any, source: Any, args: Any, kwargs: Any) -> Any:
    """The wrapper of a queue's `_get`. A worker that has waited since before any patch calls it too."""
    item = wrapped(*args, **kwargs)
    if _SENDERS in vars(source):
        _receive(source, item, newest_first)
    return item


def _receive(source: Any, item: object, newest_first: bool) -> None:
    senders: _Senders = vars(source)[_SENDERS]
    scopes = senders.get(id(item))
    scope = (scopes.pop() if newest_first else scopes.popleft()) if scopes else None
    if not scopes:
        senders.pop(id(item), None)
    if not senders:
        del vars(source)[_SENDERS]
    if scope is None or scope.session.ended:
        return
    own, point = own_scope(), child_name(scope.task, Label.WAITS.made_by("queue"), 1)  # it blocks nobody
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
    if own is not None and not (is_the_process(own) or (own.session.replaying and sender.session.replaying)):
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


def _holds_users_function(item: Any) -> bool:
    """Tell whether an item is a function of the user's, or a tuple that holds one."""
    for part in item if type(item) is tuple else (item,):
        function = part.func if type(part) is partial else part
        function = function.__func__ if type(function) is MethodType else function
        if type(function) is FunctionType and type(function := inspect.unwrap(function)) is FunctionType:
            running: Any = SimpleNamespace(f_code=function.__code__, f_globals=function.__globals__)
            if origin(running).role is Role.USER:
                return True
    return False


def _go_home(source: object) -> None:
    if (visit := _visit.get()) and visit.source is source:
        _visit.set(None)
        if entered() is visit.scope:
            enter(visit.home)
        visit.scope.session.rest(visit.scope, ended=True)


def _get(wrapped: Any, source: Any, args: Any, kwargs: Any) -> Any:
    _go_home(source)
    return wrapped(*args, **kwargs)


def follow_items(module: ModuleType, label: Label, patch: Patcher) -> None:
    """Patch the insides of the queues of `module`, which is `queue` or `asyncio`."""
    for cls in (module.Queue, module.LifoQueue, module.PriorityQueue):
        require(cls, "_put", "_get")
        patch.wrap(cls, "_put", partial(_put, label), outside_runs=lambda source: _SENDERS in vars(source))
        patch.wrap(
            cls,
            "_get",
            partial(_take, cls is module.LifoQueue),
            outside_runs=lambda source: _SENDERS in vars(source),
        )


def follow_workers(module: ModuleType, patch: Patcher) -> None:
    """Patch `Queue.get`. This comes after its other patches, which have to see the worker at home."""
    patch.wrap(module.Queue, "get", _get, outside_runs=lambda _: _visit.get())
