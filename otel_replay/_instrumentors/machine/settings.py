"""pydantic-settings: what a class resolves from the environment, its `.env` and its folder of secrets.

Each value is a variable that the class holds, as in "Settings/DB__HOST". What comes from arguments or from a
source of another kind, such as a TOML file, is left alone.
"""

from __future__ import annotations

import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any, get_args

from otel_replay._boundary import Patcher, Role, callsite, current, require, untracked
from otel_replay._boundary.scope import entered
from otel_replay._instrumentors.machine import earlier, folders, lenient, unused, variables
from otel_replay._instrumentors.machine.facts import Value
from otel_replay._instrumentors.machine.variables import JSON

_SOURCES = ("EnvSettingsSource", "DotEnvSettingsSource", "SecretsSettingsSource")  # by their usual priority
_REDIRECTED = re.compile(r"\b_(?:env_file|env_prefix|secrets_dir)\s*=")
_NESTED = "__"

Path = tuple[str, ...]  # a field's key, and the keys inside its value


class _Building:
    """One settings object that is being built."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.sources: list[Any] = []
        self.called: list[dict[str, Any]] = []  # what each has given, or on replay all at once
        self.values: dict[str, Any] = {}  # on replay, what the class was given to validate


_building: ContextVar[_Building | None] = ContextVar("otel_replay.settings", default=None)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch the three sources that read the machine, and note what existing settings objects have read."""
    require(module, "BaseSettings", *_SOURCES, "EnvSettingsSource._extract_field_info")
    kinds = [getattr(module, name) for name in _SOURCES]
    objects = earlier.instances(module.BaseSettings) if module.BaseSettings.__subclasses__() else ()
    if objects := [found for found in objects if not _is_a_librarys(type(found))]:
        were_redirected = any(map(_REDIRECTED.search, earlier.sources()))
        for found in objects:
            _note_earlier(found, kinds, were_redirected)

    def is_another(source: Any) -> bool:
        return type(source) not in kinds or _building.get() is None

    patch.wrap(module.BaseSettings, "__init__", _build)
    patch.for_replay(lambda helper: helper.wrap(module.BaseSettings, "_settings_build_values", _keep_values))
    for kind in kinds:
        patch.wrap(kind, "__init__", _open, unless=is_another)
        patch.wrap(kind, "__call__", _resolve, unless=is_another)


def _role(cls: type) -> Role:
    module = sys.modules.get(cls.__module__)
    return callsite.role_of(
        cls.__module__, getattr(module, "__file__", None) or "", cls.__module__ == "__main__"
    )


def _is_a_librarys(cls: type) -> bool:
    return _role(cls) is not Role.USER


def _build(wrapped: Any, settings: Any, args: Any, kwargs: Any) -> Any:
    cls, scope = type(settings), current()
    replay = variables.replay_with_variables(scope)
    is_followed = _role(cls) is Role.USER or (
        _role(cls) is Role.LIBRARY and not callsite.housekeeping(sys._getframe())
    )
    if not is_followed or entered() is None or (scope and scope.session.replaying and not replay):
        return wrapped(*args, **kwargs)
    token = _building.set(building := _Building(cls))
    try:
        return wrapped(*args, **kwargs)
    except ValueError as error:
        if not (replay and lenient.build(settings, error, building.values)):
            raise
    finally:
        _building.reset(token)
        if building.called and not replay:
            _look_up(cls, building.sources[0], building.called)
    return None


def _keep_values(wrapped: Any, _settings: Any, args: Any, kwargs: Any) -> Any:
    values = wrapped(*args, **kwargs)
    if building := _building.get():
        building.values = values
    return values


def _open(wrapped: Any, source: Any, args: Any, kwargs: Any) -> None:
    """Build a source off the tape, since it reads all of the environment or of a file."""
    building = _building.get()
    if building is None or any(source is each for each in building.sources):  # the call of a base class
        wrapped(*args, **kwargs)
        return
    building.sources.append(source)
    kwargs = {
        name: _here(value) if name in ("env_file", "secrets_dir") else value for name, value in kwargs.items()
    }
    with untracked():
        wrapped(*args, **kwargs)


def _here(paths: Any) -> Any:
    return list(map(folders.here, paths)) if isinstance(paths, list | tuple) else folders.here(paths)


def _resolve(wrapped: Any, source: Any, args: Any, kwargs: Any) -> Any:
    """Give what the source finds. On replay the first source gives all, and the others nothing."""
    building = _building.get()
    if building is None or source.settings_cls is not building.cls or entered() is None:
        return wrapped(*args, **kwargs)
    if not any(source is each for each in building.sources):
        building.sources.append(source)
    if not variables.replay_with_variables(current()):
        with untracked():
            building.called.append(found := wrapped(*args, **kwargs))
        return found
    if building.called:
        return {}
    with untracked(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a folder of secrets that only production has
        for each in sorted(building.sources, key=lambda each: each is not source):
            if variables_ := getattr(each, "env_vars", None):
                each.env_vars = {k: v for k, v in variables_.items() if not variables.holds_placeholder(v)}
            building.called.append(wrapped.also(each))
    return _look_up(building.cls, source, building.called)


def _look_up(cls: Any, source: Any, results: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the values that the class is to be given, where its sources have found `results` here."""
    here, fields = _merged(results), _fields(cls, source)
    paths = {_name(path, fields, source): path for path in [*((key,) for key in fields), *here]}
    holder, told, takes_extras = cls.__qualname__, {}, cls.model_config.get("extra") == "allow"
    for name in variables.recorded_names(holder) + variables.recorded_names(holder + JSON):
        paths.setdefault(name, _path(name, fields, source))
    for name, path in paths.items():
        secret, by_library = _is_secret(fields.get(path[0]), path[1:]), _is_a_librarys(cls)
        is_json = not isinstance(here.get(path, ""), str) or name in variables.recorded_names(holder + JSON)
        text = _text(here, path, is_json)
        kept_by, value = holder + JSON * is_json, text
        if path[0] in fields:
            value = variables.look_up(
                name, text, "settings", holder=kept_by, secret=secret, by_library=by_library
            )
        elif takes_extras:
            value = unused.look_up(name, text, "settings", kept_by)
        if value == text and path in here:
            told[path] = here[path]
        elif value is not None:
            told[path] = _parsed(value) if is_json else value
    return _nested(told)


def _note_earlier(settings: Any, kinds: list[Any], was_redirected: bool) -> None:
    """Note what an object has read, which is what its class's sources find now.

    If it `was_redirected`, as by `_env_file=`, its other values are taken from the object itself.
    """
    cls = type(settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sources, results = [], []
        for kind in kinds:
            with suppress(Exception):  # the object was built with other sources
                sources.append(kind(cls))
                results.append(sources[-1]())
    if not sources:
        return
    here, fields = _merged(results), _fields(cls, sources[0])
    found = {path[0] for path in here}
    for key, (_, _, attribute) in fields.items():
        if was_redirected and key not in found and attribute in settings.model_fields_set:
            here |= dict(_leaves((key,), _plain(settings.__dict__.get(attribute))))
    for path in [*here, *((key,) for key in fields)]:
        is_json = not isinstance(here.get(path, ""), str)
        entry = _name(path, fields, sources[0]), _text(here, path, is_json), cls.__qualname__ + JSON * is_json
        if path[0] in fields:
            variables.note(*entry, _is_secret(fields[path[0]], path[1:]))
        elif cls.model_config.get("extra") == "allow":
            unused.note(*entry)


def _plain(value: Any) -> Any:
    """Return a validated value as a source would have given it. A secret is given as asterisks."""
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(value, fallback=str)
    return json.dumps(plain) if isinstance(plain, int | float) else plain


def _fields(cls: Any, source: Any) -> dict[str, tuple[str, Any, str]]:
    """Return each field's variable, annotation and attribute, by the key under which sources give it."""
    found: dict[str, tuple[str, Any, str]] = {}
    for attribute, field in cls.model_fields.items():
        for key, variable, _ in source._extract_field_info(field, attribute):
            name = variable if source.case_sensitive else variable.upper()
            found.setdefault(key, (name, field.annotation, attribute))
    return found


def _name(path: Path, fields: dict[str, tuple[str, Any, str]], source: Any) -> str:
    """Return the variable that sets a value, as in DB__HOST. The keys of a plain dict keep their case."""
    inner = [key if source.case_sensitive else key.swapcase() for key in path[1:]]
    return _NESTED.join([fields[path[0]][0] if path[0] in fields else path[0].swapcase(), *inner])


def _path(name: str, fields: dict[str, tuple[str, Any, str]], source: Any) -> Path:
    """Do the reverse of `_name`."""
    for key, (variable, _, _) in fields.items():
        if name.startswith(variable + _NESTED):
            inner = name.removeprefix(variable + _NESTED).split(_NESTED)
            return key, *(part if source.case_sensitive else part.swapcase() for part in inner)
    return (name.swapcase(),)


def _is_secret(field: tuple[str, Any, str] | None, inner: Path) -> bool:
    """Tell whether the annotation of a field, or of the one at that place inside it, is a secret's."""
    annotations = [field[1]] if field else []
    for annotation in annotations:
        annotations += get_args(annotation)
        if getattr(annotation, "__name__", "").startswith("Secret") and hasattr(
            annotation, "get_secret_value"
        ):
            return True
        for name, nested in getattr(annotation, "model_fields", {}).items() if inner else ():
            if inner[0] in (name, nested.alias) and _is_secret(("", nested.annotation, ""), inner[1:]):
                return True
    return False


def _merged(results: list[dict[str, Any]]) -> dict[Path, Any]:
    """Return the innermost values of what the sources gave. An earlier source wins."""
    return {
        path: value
        for found in reversed(results)
        for key in found
        for path, value in _leaves((key,), found[key])
    }


def _leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    # The keys of a mapping such as API_KEYS may be the secrets, so that is kept whole.
    is_split = isinstance(value, dict) and value and not variables.is_secret(path[-1])
    if is_split and all(isinstance(key, str) and key.isidentifier() and _NESTED not in key for key in value):
        for key, inner in value.items():
            yield from _leaves((*path, key), inner)
    else:
        yield path, value


def _nested(values: dict[Path, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path, value in values.items():
        place = found
        for key in path[:-1]:
            if not isinstance(place.get(key), dict):
                place[key] = {}
            place = place[key]
        place.setdefault(path[-1], value)
    return found


def _text(here: dict[Path, Any], path: Path, is_json: bool) -> Value:
    if path not in here:
        return None
    return json.dumps(here[path], default=str) if is_json else str(here[path])


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):  # all of it was a secret
        return text
