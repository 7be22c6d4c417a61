"""Ids from the common libraries: ULIDs, nanoids, ObjectIds and their like.

They draw from `os.urandom` or `secrets`, which stay off the tape, and many keep a counter from one run to
the next. So each id is recorded whole.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from otel_replay._boundary import Original, Patcher, current, read, untracked
from otel_replay._instrumentors.runtime import trace_ids

_LONGEST = 32  # characters. Longer random text is taken for a key, and a value is not redacted.


class _Generator(NamedTuple):
    """A function that makes an id, by its module and its dotted name there."""

    module: str
    name: str
    field: str = ""  # for a constructor, the attribute in which it leaves the id
    given: tuple[str, ...] = ()  # the parameters that pass a constructor an id which exists already
    makes_keys: bool = False  # its caller chooses the length


_GENERATORS = (
    _Generator("ulid", "ULIDGenerator.generate"),  # python-ulid
    _Generator("ulid", "ULID.from_timestamp"),  # its releases before 4
    _Generator("ulid.api.api", "Api.new"),  # ulid-py
    _Generator("ulid.api.api", "Api.from_timestamp"),
    _Generator("llm.utils", "monotonic_ulid"),
    _Generator("nanoid", "generate", makes_keys=True),
    _Generator("shortuuid.main", "ShortUUID.random", makes_keys=True),  # its `uuid` calls `uuid4`
    _Generator("cuid2.generator", "create_id", makes_keys=True),
    _Generator("cuid2.generator", "Cuid.generate", makes_keys=True),
    _Generator("uuid6", "uuid6"),
    _Generator("uuid6", "uuid7"),
    _Generator("uuid6", "uuid8"),
    _Generator("uuid_extensions", "uuid7"),  # the package uuid7
    _Generator("xid.xid", "XID._generate_new_xid"),  # py-xid
    _Generator("bson.objectid", "ObjectId.__init__", "_ObjectId__id", ("oid",)),
    _Generator("ksuid.ksuid", "Ksuid.__init__", "_uid", ("payload", "_raw")),  # svix-ksuid
)


def install(module: ModuleType, patch: Patcher) -> None:
    """Record each generator once its module is imported, and the ids of OpenTelemetry's spans."""
    for generator in _GENERATORS:
        patch.later(generator.module, functools.partial(_install, generator))
    trace_ids.install(patch)


def _install(generator: _Generator, module: ModuleType, patch: Patcher) -> None:
    """Patch the function itself, so that names bound earlier are caught.

    A module that lacks it is another release, or another package of that name, and is left alone.
    """
    found: Any = module
    for name in generator.name.split("."):
        found = getattr(found, name, None)
    function = inspect.unwrap(getattr(found, "__func__", found))
    if inspect.isfunction(function) and not function.__code__.co_freevars:
        places = {name: at for at, name in enumerate(inspect.signature(function).parameters)}
        given = {name: places[name] for name in generator.given if name in places}
        patch.intercept(function, functools.partial(_generate, generator, given))


def _generate(
    generator: _Generator, given: dict[str, int], original: Original, /, *args: Any, **kwargs: Any
) -> Any:
    """Make an id, and record it. On replay, return the recorded one."""
    scope = current()
    if (
        scope is None
        or any((args[at] if at < len(args) else kwargs.get(name)) is not None for name, at in given.items())
        or not scope.session.has_inputs("ids")
    ):
        return original(*args, **kwargs)
    with untracked():
        result = original(*args, **kwargs)
    made = getattr(args[0], generator.field, None) if generator.field else result
    if made is None or (generator.makes_keys and len(made) > _LONGEST):
        return result
    actual, rebuild = _as_text(made)
    # A new id is its own best stand-in: it is valid, and a fork may use it for real.
    seen = read("id", actual, lambda chance, last: actual)
    if seen == actual:
        return result
    if not isinstance(seen, str) or len(seen) != len(actual):
        scope.session.mark_inexact(f"an id from {generator.module} is not of the recorded length")
        return result
    if not generator.field:
        return rebuild(seen)
    setattr(args[0], generator.field, rebuild(seen))
    return result


def _as_text(made: Any) -> tuple[str, Callable[[str], Any]]:
    """Return an id as text, and the function that makes one of its type from such text."""
    if isinstance(made, str):
        return made, str
    if isinstance(made, int):
        return f"{made:032x}", lambda text: int(text, 16)
    if hasattr(made, "urn"):  # a UUID
        return made.hex, type(made)
    return bytes(getattr(made, "bytes", made)).hex(), lambda text: type(made)(bytes.fromhex(text))
