"""Notices a release of a framework that lacks the very module on which its instrumentor is installed."""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from types import ModuleType

from otel_replay._boundary import Patcher
from otel_replay._boundary.requirements import Moved

# By such a module, a public one that is loaded wherever the framework is in use.
LANDMARKS = {
    "agents.run_internal.tool_actions": "agents.run_context",
    "crewai.crew": "crewai",
    "langchain_core.tools.base": "langchain_core.tools",
    "langgraph.checkpoint.base.id": "langgraph.checkpoint.base",
    "langgraph.prebuilt.tool_node": "langgraph.prebuilt",
    "llama_index.core.tools": "llama_index.core",
    "mcp.client.session": "mcp.client",
}


def require_module(name: str, landmark: ModuleType, _patch: Patcher) -> None:
    """Raise `Moved` if the installed package of `landmark` has no module `name`. Nothing is imported.

    A package that lies elsewhere is left alone: it may be the user's own, with the same name.
    """
    place = str(getattr(landmark, "__file__", ""))
    if "site-packages" not in place and "dist-packages" not in place:
        return
    parts, folders = name.split("."), None
    for length in range(1, len(parts) + 1):
        parent = ".".join(parts[:length])
        if module := sys.modules.get(parent):
            folders = list(getattr(module, "__path__", ()))
        elif spec := PathFinder.find_spec(parts[length - 1], folders):
            folders = list(spec.submodule_search_locations or ())
        else:
            raise Moved(f"it has no module {name}")
