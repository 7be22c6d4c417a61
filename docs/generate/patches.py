"""Writes the table of docs/patches.md, by installing every instrumentor: python docs/generate/patches.py"""

import importlib
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "patches.md"
HEADER = "| Instrumentor | Patches |\n|---|---|\n"
ENVIRONMENTS = ("clients", "frameworks", "crewai", "web")  # with the development one, they have every library
# Instrumentors wait for these too, beside the modules that they are installed on.
FURTHER = """opentelemetry.sdk.trace langgraph.graph workflows.workflow werkzeug.routing.map loguru dotenv
    pydantic_settings jwt cachetools async_lru tiktoken huggingface_hub.file_download tempfile platform"""


def installed_here():
    """By patcher, what it replaces once all the libraries of this environment are imported."""
    import otel_replay
    from otel_replay._api.instrument import run_patchers
    from otel_replay._instrumentors import registry, table
    from otel_replay._web import capture, servers

    otel_replay.instrument()
    tables = [table.TRIGGERS, *table.PARTS.values()]
    modules = [module for each in tables for triggers in each.values() for module in triggers]
    for module in [*modules, *capture.APPS, *servers.MODULES, *FURTHER.split()]:
        try:
            importlib.import_module(module)
        except (ImportError, RuntimeError):  # gunicorn raises that for a worker whose library is missing
            continue
    return {patcher.name: patcher.patched for patcher in [*registry.patchers.values(), *run_patchers]}


def grouped(names):
    """`a.b`, `a.c` as `a`: `b`, `c`."""
    owners = defaultdict(list)
    for name in sorted(names):
        owner, _, member = name.rpartition(".")
        owners[owner].append(f"`{member}`")
    return "<br>".join(f"`{owner}`: {', '.join(members)}" for owner, members in owners.items())


def page():
    from support.envs import env_for, python_for
    from support.provider import Provider

    patched = defaultdict(set)
    with tempfile.TemporaryDirectory() as folder, Provider() as proxy:
        settings = {"HOME": folder, "HTTPS_PROXY": proxy.url, "HTTP_PROXY": proxy.url}
        for python in [sys.executable, *map(python_for, ENVIRONMENTS)]:
            command = [python, "-W", "ignore", __file__, "found.json"]
            subprocess.run(command, cwd=folder, env=env_for("web", **settings), check=True)
            for name, names in json.loads(Path(folder, "found.json").read_text()).items():
                patched[name].update(names)
    rows = "".join(f"| {name} | {grouped(names)} |\n" for name, names in patched.items() if names)
    return PAGE.read_text().partition(HEADER)[0] + HEADER + rows


if __name__ == "__main__":
    if sys.argv[1:]:
        Path(sys.argv[1]).write_text(json.dumps(installed_here()))
    else:
        sys.path.insert(0, str(PAGE.parents[1] / "tests"))
        PAGE.write_text(page())
