"""What a variable's name and value say about it: whom it steers, and whether it is an address or code."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from importlib.machinery import PathFinder

# They steer Python, the loader, this package, telemetry, the terminal, a debugger, pytest or a proxy.
# Such a reader gets this machine's value by its role. These names do so whoever reads them.
_THE_MACHINES = re.compile(
    r"(?:PYTHON|_?PYDEV|DEBUGPY|PYTEST_|COVERAGE_|COV_CORE_|OTEL_|LD_|DYLD_|SSL_CERT_).*"
    r"|(?:.*_)?REPLAY(?:ING)?(?:_.*)?|(?:HTTPS?|ALL|NO|FTP|GRPC)_PROXY|(?:REQUESTS|CURL)_CA_BUNDLE"
    r"|PATH|PATHEXT|COMSPEC|SYSTEMROOT|VIRTUAL_ENV|CONDA_PREFIX|TZ|TMPDIR|TEMP|TMP|SSLKEYLOGFILE"
    r"|TERM|COLORTERM|COLUMNS|LINES|NO_COLOR|FORCE_COLOR|CLICOLOR(?:_FORCE)?",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[A-Z]+")
_TELEMETRY = {"TELEMETRY", "TRACING", "TRACK", "ANALYTICS", "OFFLINE", "LOG", "LOGGING", "DEBUG", "VERBOSE"}
_PLACES = {"DIR", "DIRECTORY", "FOLDER", "PATH", "FILE", "HOME", "ROOT", "CACHE", "DIRS", "APPDATA"}
_ADDRESS_NAME = re.compile(
    r"(?:URL|URI|DSN|HOST|HOSTNAME|PORT|ENDPOINT|ADDR|ADDRESS|SERVER|BROKER|DOMAIN|PROXY|API_BASE|REGION"
    r"|BUCKET|DATABASE|DB|DB_NAME|DATABASE_NAME|CONNECTION_STRING|SOCKET|_USER|_USERNAME|DIR|FOLDER|PATH|FILE)S?(?:_\d+)?$"
)
_ACCOUNT = re.compile(r"(?:ORG|ORGANIZATION|PROJECT|ACCOUNT|TENANT|CLIENT|PROFILE|LOCATION|HEADERS)(?:_ID)?$")
_ADDRESS = re.compile(
    r"\w://|\b\d{1,3}(?:\.\d{1,3}){3}\b|\blocalhost\b|(?:^|[\s;])(?:host|server)="
    r"|^[a-z][\w.-]*:\d{4,5}(?:[,/]|$)|^[\w.-]+\.(?:com|net|org|io|ai|dev|cloud|internal|local|svc)(?:[:/,]|$)",
    re.IGNORECASE,
)
_CODE_NAME = re.compile(r"(?:^|_)(?:MODULES?|PLUGINS?|PRELOAD|ENTRYPOINT|ENTRY_POINT)(?:_PATHS?|_DIRS?)?$")
_CODE_FILE = re.compile(r"\.(?:pyc?|pyd|pth|so|dylib|dll|pkl|pickle|whl|egg)(?:$|[:,\"])")
_IMPORT_PATH = re.compile(r"(?:^|[\",]\s*)([A-Za-z_]\w*)((?:[.:][A-Za-z_]\w*)+)(?=$|[\",])")
_DATA_FILE = re.compile(r"\.(?:db|sqlite3?|txt|md|jsonl?|ya?ml|toml|ini|cfg|csv|log|html|j2|env|com|org)$")


@lru_cache(maxsize=4096)
def is_the_machines(name: str) -> bool:
    """Tell whether a variable is never recorded, and so is always this machine's."""
    return _THE_MACHINES.fullmatch(name) is not None


@lru_cache(maxsize=4096)
def steers_a_library(name: str, value: str | None) -> bool:
    """Tell whether a library reads the variable for its telemetry, its logs or a place on this disk."""
    words = _WORDS.findall(name.upper()) or [""]
    return not _TELEMETRY.isdisjoint(words) or words[-1] in _PLACES or _is_path(value)


def is_address(name: str, *values: str | None) -> bool:
    """Tell whether a variable may say where a call goes, by its name or any of its values. A path does."""
    if _ADDRESS_NAME.search(name.upper()):
        return True
    return any(value and (_is_path(value) or _ADDRESS.search(value)) for value in values)


def is_account(name: str) -> bool:
    """Tell whether a client reads the variable to say whose key it has, as with OPENAI_ORG_ID."""
    return _ACCOUNT.search(name.upper()) is not None


def names_code(name: str, value: str) -> bool:
    """Tell whether a value names something that Python could load here. Nothing is imported to find out."""
    if _CODE_NAME.search(name.upper()) or _CODE_FILE.search(value):
        return True
    if "MODEL" in name.upper():  # as in "openai:o3"
        return False
    return any(
        not _DATA_FILE.fullmatch(rest) and _is_importable(package)
        for package, rest in _IMPORT_PATH.findall(value)
    )


def _is_importable(package: str) -> bool:
    return package in sys.modules or package in sys.stdlib_module_names or bool(PathFinder.find_spec(package))


def _is_path(value: str | None) -> bool:
    return value is not None and (os.path.isabs(value) or value.startswith(("~/", "./", "../")))
