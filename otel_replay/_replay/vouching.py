"""Which servers this machine vouches for: those that it names itself, with no help from a tape."""

from __future__ import annotations

import ast
import functools
import itertools
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from otel_replay._boundary import codebase
from otel_replay._boundary.supplied import Supplied, chosen_by_test
from otel_replay._replay.listening import is_ours

_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")
# Clients put these together from parts. Nobody but the vendor can have a server under such a name.
_VENDORS = re.compile(
    r"api\.(?:openai|anthropic|groq|cohere|deepseek)\.com|api\.mistral\.ai|openrouter\.ai|[\w.-]+\.googleapis\.com"
    r"|(?:[a-z\d-]+\.[a-z]{2}(?:-[a-z]+)+-\d|sts|(?:[\w.-]+\.)?s3(?:\.[a-z]{2}(?:-[a-z]+)+-\d)?)\.amazonaws\.com"
)
_LIKE_A_FILE = (".md", ".py", ".sh", ".zip", ".rs", ".pl", ".so", ".cc", ".tf")  # top-level domains too
_NOT_SETTINGS = re.compile(r"OTEL_REPLAY_.*|NO_PROXY", re.IGNORECASE)
_ENV_FILE = re.compile(r"\.env(?:\..*)?|.*\.env")
_JSON_ESCAPE = re.compile(r"\\u00([0-7][0-9a-f])")
_SPAN = re.compile(r'"span_?id"')
_MOST_BYTES = 4 << 20  # of one file
_MOST_FOLDERS = 500
_NO_CLIENTS = {*sys.stdlib_module_names, "otel_replay"}


def vouches_for(given: Supplied, host: str, port: int | None) -> bool:
    """Tell whether this machine names that server. None is the usual port. Call it untracked."""
    port = None if port in (80, 443) else port
    is_local = _LOOPBACK.fullmatch(host) is not None
    if (port is None and _VENDORS.fullmatch(host)) or (is_local and port and is_ours(port)):
        return True
    start = r"(?:(?<=//)|(?<=@))" if host.endswith(_LIKE_A_FILE) else r"(?:(?<=//)|(?<![\w./-]))"
    # The two may stand apart, as settings do. All of this machine's names for itself are as good as one.
    wanted = [rf"(?<![\w.-]){port}(?![\w-]|\.\d)"] if port else []
    wanted += [] if is_local and port else [rf"{start}{re.escape(host)}(?![\w-]|\.\w)"]
    for text in _own_texts(given):
        wanted = [pattern for pattern in wanted if not re.search(pattern, text, re.IGNORECASE)]
        if not wanted:
            return True
    return _is_a_default(host, port)


def _own_texts(given: Supplied) -> Iterator[str]:
    """Yield the variables, the command, the constants in the program's source, and its files as they are."""
    variables = given.variables | {name: os.environ.get(name, "") for name in chosen_by_test}
    settings = [value for name, value in variables.items() if not _NOT_SETTINGS.fullmatch(name)]
    settings += sys.orig_argv[1:]
    yield "\n".join(settings)
    modules = codebase.own_modules().values()
    constants = [constant for path in modules for constant in _constants(_read(path))]
    yield "\n".join(constants)
    for path in itertools.chain(given.files.copy(), _named_files({*settings, *constants})):
        text = _read(path).lower()
        if not _SPAN.search(_JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)).lower(), text)):
            yield text  # it is no trace


def _named_files(names: set[str]) -> Iterator[str]:
    """Yield the project's `.env` files and those that `names` may mean, which may have been read unseen."""
    yield from (os.path.expanduser(name) for name in names if name.startswith(("~/", os.sep)))
    yield from (str(folder / ".env") for folder in Path.cwd().parents)
    bases = {os.path.basename(name) for name in names if not name.endswith(".py")}
    for folder, below, files in itertools.islice(os.walk(os.curdir), _MOST_FOLDERS):
        is_installed = "pyvenv.cfg" in files
        below[:] = [name for name in below if not (is_installed or name.startswith((".", "node_modules")))]
        yield from (
            os.path.join(folder, name) for name in files if name in bases or _ENV_FILE.fullmatch(name)
        )


def _is_a_default(host: str, port: int | None) -> bool:
    """Tell whether a package that has been imported has a URL of that server as a constant."""
    server = f"{host}:{port}" if port else host
    url = re.compile(rf"(?:https?|wss?)://{re.escape(server)}(?:/\S*)?")
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        is_a_package = name.partition(".")[0] not in _NO_CLIENTS
        if is_a_package and type(path) is str and path.endswith(".py"):
            source = _read(path)
            if f"://{server}" in source and any(map(url.fullmatch, _constants(source))):
                return True
    return False


@functools.lru_cache(maxsize=256)
def _constants(source: str) -> list[str]:
    """Return the texts and whole numbers in Python source, without its comments and docstrings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    unused = {node.value for node in nodes if isinstance(node, ast.Expr)}
    values = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in unused]
    return [str(value) for value in values if type(value) is str or (type(value) is int and value < 1 << 16)]


def _read(path: str) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MOST_BYTES).decode("utf-8-sig", errors="replace")
    return ""
