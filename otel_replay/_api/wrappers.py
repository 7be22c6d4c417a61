"""Wraps a function of any of the four sorts in one of the same sort, whose every call is a step.

cloudpickle and dill send a script's functions by value, with each global that they name, and dill also
with the globals of the functions among those. So the wrappers here name only classes and
the standard library, which both send by reference.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from otel_replay._boundary import OpenStep, Session, enter, failsafe, fault, leave

# Starts the step for a call with these arguments, or returns None if the call is to be no step.
Start = Callable[[tuple[Any, ...], dict[str, Any]], OpenStep | None]


class _Engine:
    """Our functions that the wrappers call."""

    enter = staticmethod(enter)
    fault = staticmethod(fault)
    leave = staticmethod(leave)


def stepping(
    function: Callable[..., Any], start: Start, session: Session | None = None
) -> Callable[..., Any]:
    """Return a function of the same sort as `function`, which runs each call in the step from `start`.

    `session` is the run that those steps belong to, if it may not be the caller's.
    """
    candidates = (function, type(function).__call__)  # the second for a callable object
    if any(map(inspect.isasyncgenfunction, candidates)):
        return _async_generator(function, start, session)
    if any(map(inspect.isgeneratorfunction, candidates)):
        return _generator(function, start, session)
    if any(map(inspect.iscoroutinefunction, candidates)):
        return _coroutine(function, start, session)
    return _function(function, start, session)


def _function(function: Callable[..., Any], start: Start, session: Session | None) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = None
        try:
            step = start(args, kwargs)
        except Exception as error:
            _Engine.fault(error, "a tool call", session)
        if step is None:
            return function(*args, **kwargs)
        return step.pull(lambda: function(*args, **kwargs), last=True)

    return wrapper


def _coroutine(function: Callable[..., Any], start: Start, session: Session | None) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = None
        try:
            step = start(args, kwargs)
        except Exception as error:
            _Engine.fault(error, "a tool call", session)
        if step is None:
            return await function(*args, **kwargs)
        return await step.apull(lambda: function(*args, **kwargs), last=True)

    return wrapper


def _generator(function: Callable[..., Any], start: Start, session: Session | None) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        step = None
        with failsafe("a tool call", session):
            step = start(args, kwargs)
        items = function(*args, **kwargs)  # runs none of its body
        if step is None:
            return (yield from items)
        fetch = items.__next__
        try:
            while True:
                try:
                    item = step.pull(fetch)
                except StopIteration as stop:
                    return stop.value
                try:
                    fetch = functools.partial(items.send, (yield item))
                except GeneratorExit:
                    break
                except BaseException as thrown:
                    fetch = functools.partial(items.throw, thrown)
            token = _Engine.enter(step.inner)  # it cleans up inside its tool, which a replay skips
            try:
                return items.close()
            finally:
                _Engine.leave(token)
        finally:
            with failsafe("the end of a tool call", session):
                step.close()

    return wrapper


def _async_generator(
    function: Callable[..., Any], start: Start, session: Session | None
) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        step = None
        with failsafe("a tool call", session):
            step = start(args, kwargs)
        items = function(*args, **kwargs)
        fetch: Callable[[], Any] = functools.partial(_first_item, items)
        try:
            while True:
                try:
                    item = await (fetch() if step is None else step.apull(fetch))
                except StopAsyncIteration:
                    return
                try:
                    fetch = functools.partial(items.asend, (yield item))
                except GeneratorExit:
                    break
                except BaseException as thrown:
                    fetch = functools.partial(items.athrow, thrown)
            token = None if step is None else _Engine.enter(step.inner)
            try:
                await items.aclose()
            finally:
                if token is not None:
                    _Engine.leave(token)
        finally:
            if step is not None:
                with failsafe("the end of a tool call", session):
                    step.close()

    return wrapper


def _first_item(items: AsyncGenerator[Any, Any]) -> Any:
    """Return `anext(items)` without telling the event loop of `items`.

    The loop closes the generators that a program leaves unfinished. It is to close only the wrapper,
    which closes this one: closing both at once raises RuntimeError.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=(lambda _: None) if hooks.finalizer else None)
    try:
        return anext(items)
    finally:
        sys.set_asyncgen_hooks(*hooks)
