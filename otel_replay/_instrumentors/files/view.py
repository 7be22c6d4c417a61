"""One call of a replayed program, as it is made on the overlay in the place of the disk."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from otel_replay._boundary import Scope, enter, leave
from otel_replay._data.modes import Effect
from otel_replay._data.system import native_os
from otel_replay._guard.overlay.changes import Overlay
from otel_replay._guard.overlay.tree import Node, Place, is_kernels
from otel_replay._guard.paths import on_a_tools_account

# Takes a `View` and the arguments of a function of `os`, and does that function's work.
Operation = Callable[..., Any]


class Unchanged(Exception):
    """Raised by an operation when the call is to be made on the real disk, as the program made it."""


class View:
    """The overlay, for the length of one call. `native` is the function that the program called.

    A step that runs live, a debugger and a test runner see what the replay has written, but what they
    change is real. For them an operation ends with `publish`.
    """

    def __init__(self, overlay: Overlay, scope: Scope, native: Callable[..., Any], real: bool) -> None:
        self.overlay, self.scope, self.native, self.real = overlay, scope, native, real
        self._given: list[Any] = []

    def is_about(self, *paths: Any) -> None:
        """Name the paths for the call's errors. A descriptor or a wrong argument is left to `native`."""
        try:
            self._given = [os.fspath(path) for path in paths]
        except TypeError:
            raise Unchanged from None

    def find(self, path: Any, folder: int | None = None, *, follow: bool = True) -> Place:
        """Return the place that an argument names."""
        if not self._given:
            self.is_about(path)
        place = self.overlay.find(os.fsdecode(path), folder, follow=follow)
        if is_kernels(place.path):
            raise Unchanged
        return place

    def readable(self, place: Place) -> str:
        """Return the real path from which to read what is at `place`."""
        if not place.changed:
            raise Unchanged
        return self.overlay.readable(place)

    def will_change(self, *places: Place) -> None:
        """Leave a real change to `native`, if the replay has changed none of these places."""
        if self.real and not any(place.changed for place in places):
            raise Unchanged

    def publish(self, *places: Place) -> None:
        """If this call's changes are real, make the disk show what the overlay now has at these places."""
        for before in places if self.real else ():
            place = self.overlay.find(before.path, follow=False)
            if place.mode:
                os.makedirs(os.path.dirname(place.path), exist_ok=True)
                self.overlay.export(place, place.path)
                self.overlay.put(place, Node(place.path, place.path))
            else:
                with suppress(OSError):  # only the replay had it, or the real folder holds more
                    (native_os.rmdir if before.is_folder else native_os.unlink)(place.path)

    def keeps(self, place: Place) -> None:
        """Say so if a real change stays in the overlay, because it builds on one of the replay's own."""
        if self.real and self.scope.live:
            self.scope.session.mark_inexact(
                f"a live step changed the replay's own copy of {place.path!r}, and not the real file"
            )

    def blame(self, error: OSError) -> OSError:
        """Return `error` with the paths that the program gave, in the place of any real ones."""
        first, second = [*self._given, None, None][:2]
        return OSError(error.errno, error.strerror, first, None, second) if error.errno else error


def overlay_of(scope: Scope) -> Overlay | None:
    """Return the overlay of a replay, or None if its writes are allowed to be real."""
    session = scope.session
    guard = session.guard(session.background or scope)  # a live step has no guard of its own
    return None if guard is None or Effect.FILES in guard.allow else guard.paths.overlay


def perform(
    scope: Scope, operation: Operation, writes: bool, native: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Make the call `native(*args, **kwargs)` of a replayed program through `operation`."""
    overlay = overlay_of(scope)
    if overlay is not None and (writes or overlay.roots or overlay.aliases):
        view = View(overlay, scope, native, writes and (scope.live or on_a_tools_account()))
        token = enter(None)
        try:
            with overlay.lock:
                result = operation(view, *args, **kwargs)
            # Opening a pipe waits for its other end, which must not happen under the lock.
            return result.finish() if isinstance(result, Unlocked) else result
        except Unchanged:
            pass
        except OSError as error:
            raise view.blame(error) from None
        finally:
            leave(token)
    return native(*args, **kwargs)


class Unlocked:
    """What an operation returns to have `finish` called for its result, once the overlay is unlocked."""

    def __init__(self, finish: Callable[[], Any]) -> None:
        self.finish = finish
