"""The readers of `.env` files: python-dotenv, starlette's `Config` and python-decouple.

The file itself stays off the tape and is always this machine's. The variables that are used are recorded.
"""

from __future__ import annotations

import copy
import os
import re
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, require, untracked
from otel_replay._boundary.scope import entered
from otel_replay._instrumentors.machine import earlier, folders, unused, variables

_CONFIG = "config"  # the holder of what a `Config` finds, in its file or in the environment
_FILE_NAME = re.compile(r"""["']([\w./-]*\.env[\w.-]*)["']""")
_LOADED = "load_dotenv"  # whether that found any variable, as a variable of the file

_loading = ContextVar("otel_replay.loading_dotenv", default=False)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `module`, which is dotenv.main, starlette.config or decouple."""
    if module.__name__ == "dotenv.main":
        require(module.DotEnv, "dotenv_path", "dict", "set_as_environment_variables")
        patch.wrap(module.DotEnv, "dict", _values)
        patch.wrap(module.DotEnv, "set_as_environment_variables", _load)
        _note_earlier_values(module)
        return
    if module.__name__ == "decouple":
        field = "repository"
        patch.wrap(module.AutoConfig, "_load", _read_off_tape)
        patch.wrap(module.RepositoryEnv, "__init__", _read_off_tape)
    else:
        field = "file_values"
        patch.wrap(module.Config, "__init__", _read_off_tape)
    require(module.Config, field)
    patch.wrap(module.Config, "get", partial(_get, field))
    if "Config" in (text := "".join(earlier.sources())) or "decouple" in text:
        for config in earlier.instances(module.Config):
            for name in filter(str.isupper, earlier.mentioned()):
                name = getattr(config, "env_prefix", "") + name
                if (value := _find(config, field, name)) is not None:
                    variables.note(name, value, _CONFIG)


def _read_off_tape(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = list(map(folders.here, args)), {name: folders.here(it) for name, it in kwargs.items()}
    if _is_as_before():
        return wrapped(*args, **kwargs)
    with untracked():
        return wrapped(*args, **kwargs)


def _is_as_before() -> bool:
    """Tell whether this is the replay of a tape without variables, or code that is off every tape."""
    scope = current()
    return entered() is None or bool(
        scope and scope.session.replaying and not variables.replay_with_variables(scope)
    )


def _holder(path: Any) -> str:
    return os.path.basename(path) if isinstance(path, str | os.PathLike) and os.fspath(path) else ".env"


def _values(wrapped: Any, file: Any, args: Any, kwargs: Any) -> Any:
    """Return the variables of a file, which `dotenv_values` hands to the program."""
    if _is_as_before() or (file.stream is not None and not file.dotenv_path):
        return wrapped(*args, **kwargs)
    file.dotenv_path = folders.here(file.dotenv_path)
    with untracked():
        here = wrapped(*args, **kwargs)
    if _loading.get():
        return here
    holder = _holder(file.dotenv_path)
    names = dict.fromkeys([*variables.recorded_names(holder), *here])
    told = {name: unused.look_up(name, here.get(name), "dotenv", holder) for name in names}
    told = {name: value for name, value in told.items() if value is not None or here.get(name, "") is None}
    return here if told == dict(here) else type(here)(told)


def _load(wrapped: Any, file: Any, args: Any, kwargs: Any) -> Any:
    """Load a file into the environment. On replay its keys take the place of placeholders."""
    if _is_as_before():
        return wrapped(*args, **kwargs)
    token = _loading.set(True)
    try:
        found = wrapped(*args, **kwargs)
        for name, value in file.dict().items() if variables.replay_with_variables(current()) else ():
            with untracked():
                if value and variables.holds_placeholder(os.environ.get(name)):
                    os.environ[name] = value
    finally:
        _loading.reset(token)
    return variables.recall_flag(f"{_LOADED} {_holder(file.dotenv_path)}", found)


def _note_earlier_values(module: ModuleType) -> None:
    """Read again the files that the user's modules may have given to `dotenv_values`."""
    for text in earlier.sources():
        if "dotenv_values(" in text:
            for path in {".env", *_FILE_NAME.findall(text)}:
                if os.path.isfile(found := module.find_dotenv(path, usecwd=True)):
                    for name, value in module.dotenv_values(found).items():
                        unused.note(name, value, _holder(path))
        if re.search(r"(?:if|assert|not|=) load_dotenv\(\)", text):
            variables.recall_flag(f"{_LOADED} .env", bool(module.find_dotenv(usecwd=True)))


def _find(config: Any, field: str, name: str) -> Any:
    """Return what a `Config` has for a name on this machine: the environment's value, or else its file's."""
    with untracked():
        value, file = getattr(config, "environ", os.environ).get(name), getattr(config, field)
        if (value is None or variables.holds_placeholder(value)) and name in file:
            try:
                return file[name]
            except KeyError:  # decouple's files claim all that the environment has
                return value
        return value


def _get(field: str, wrapped: Any, config: Any, args: Any, kwargs: Any) -> Any:
    """Let a `Config` cast, or complain of, the value that the program is to be told."""
    key = args[0] if args else kwargs.get("key", kwargs.get("option"))
    if _is_as_before() or not isinstance(key, str):
        return wrapped(*args, **kwargs)
    name = getattr(config, "env_prefix", "") + key
    if not isinstance(here := _find(config, field, name), str | None):
        return wrapped(*args, **kwargs)
    cast = args[1] if len(args) > 1 else kwargs.get("cast")
    is_secret = getattr(cast, "__name__", "") == "Secret"
    told = variables.look_up(name, here, field, holder=_CONFIG, secret=is_secret)
    if not variables.replay_with_variables(current()):
        return wrapped(*args, **kwargs)
    twin = copy.copy(config)
    setattr(twin, field, {} if told is None else {name: told})
    twin.environ = {}
    token = variables.hidden.set(name)
    try:
        return wrapped.function.__func__(twin, *args, **kwargs)
    finally:
        variables.hidden.reset(token)
