"""An installed program, such as a coding agent from PyPI, counts as the user's own code when it is run."""

from __future__ import annotations

import os
import sys
from importlib.metadata import entry_points

from otel_replay._boundary import callsite

# The commands of these run a program that the user wrote, and to that program they are libraries.
_HOSTS = """airflow arq behave celery chainlit crewai crewai_cli dagster daphne django dramatiq fastapi
    fastapi_cli fastmcp fire flask functions_framework gevent google gradio granian huey invoke jupyter_core
    langgraph_api langgraph_cli litestar luigi marimo mcp nbclient nbconvert nose2 panel papermill prefect
    quart ray rq sanic scrapy streamlit taskiq tornado typer waitress""".split()  # noqa: SIM905
# Parts of such a program that only draw its progress, by the real clock.
_DISPLAYS = ("aider.waiting",)


def claim_launched_package() -> None:
    """Count the package that this process's command starts as the program. Call it before its import."""
    module = _launched_module()
    if module and module.partition(".")[0] not in _HOSTS:
        callsite.claim(module)
        callsite.classify(callsite.Role.QUIET, *_DISPLAYS)


def _launched_module() -> str | None:
    """Return the module that `python -m` or a console script is about to run."""
    first = sys.argv[0]
    if first == "-m":  # Python puts the module's path here later. What follows is the module's arguments.
        word = sys.orig_argv[-len(sys.argv)]
        return word.partition("m")[2] if word.startswith("-") else word
    if first in ("", "-", "-c") or first.endswith(".py"):
        return None
    scripts = entry_points(group="console_scripts", name=os.path.basename(first).removesuffix(".exe"))
    return next((script.module for script in scripts), None)
