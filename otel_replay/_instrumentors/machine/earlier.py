"""Finds what the user's modules may have read before `instrument()`, which usually follows their imports."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from otel_replay._boundary import codebase, rebinding
from otel_replay._instrumentors.machine import variables

_NAME = r"""["']([A-Za-z_]\w{0,99})["']"""
_QUOTED = re.compile(_NAME)
_READ = re.compile(rf"(?:getenv\(|environ(?:\.get\(|\[))\s*{_NAME}|{_NAME}(?: not)? in (?:os\.)?environ\b")
_ASKED = re.compile(rf"\b(?:env|config)(?:\.\w+)?\(\s*{_NAME}")
_READS_VARIABLES = re.compile(r"environ|getenv|decouple|starlette\.config")
# What a model's client reads as it is built, as in OPENAI_BASE_URL.
_CLIENTS = re.compile(r"(?:AZURE_)?([A-Z]+)_(?:API_KEY|BASE_URL|API_BASE|ENDPOINT|API_VERSION|DEPLOYMENT)")
_LARGEST = 1 << 20  # bytes of a source file


def sources() -> list[str]:
    """Return the text of each of the user's modules that has been imported."""
    paths = codebase.own_modules().values()
    return [codebase.read_file(path, _LARGEST).decode(errors="replace") for path in paths]


def mentioned() -> set[str]:
    """Return the quoted words of those modules that read variables in some way."""
    return {name for text in sources() if _READS_VARIABLES.search(text) for name in _QUOTED.findall(text)}


def instances(cls: type) -> list[Any]:
    """Return the objects of a class, or of a subclass, that exist already."""
    classes = [cls]
    for each in classes:
        classes += type.__subclasses__(each)
    with rebinding.one_pass() as memory:
        return [found for found in memory.holders(classes) if issubclass(type(found), cls)]


def note_variables() -> None:
    """Note each variable that the user's modules mention, or that the client of an imported library reads."""
    names: set[str] = set()
    for text in sources():
        if "environ" in text or "getenv" in text:
            names.update(*_READ.findall(text), filter(str.isupper, _ASKED.findall(text)))
            # The name may be given to a helper of the user's own.
            names.update(name for name in _QUOTED.findall(text) if name.isupper() and name in os.environ)
    for name in os.environ:
        if (found := _CLIENTS.fullmatch(name)) and found[1].lower() in sys.modules:
            names.add(name)
    for name in sorted(names - {"", "HOME", "PWD"}):
        variables.note(name, os.environ.get(name))
