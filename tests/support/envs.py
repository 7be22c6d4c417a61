"""Things that tests build on demand and keep outside the checkout, such as Python environments.

subprocess.run([python_for("phoenix"), "agent.py"], env=env_for("phoenix"))
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import platformdirs

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("OTEL_REPLAY_TEST_CACHE") or platformdirs.user_cache_dir("otel-replay-tests"))
IMPORT_PATH = os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))

# What libraries would otherwise do unasked.
QUIET = {
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "AIDER_DETECT_URLS": "false",
    "AIDER_SHOW_MODEL_WARNINGS": "false",
    "AIDER_SHOW_RELEASE_NOTES": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "BROWSER": "true",  # the command, which opens nothing
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

# The credentials and database of whoever runs the tests. These are read before any test sets its own.
_PERSONAL = {
    (name, value)
    for name, value in os.environ.items()
    if name.startswith("PG") or name.endswith(("_KEY", "_TOKEN"))
}


def inherited():
    """What a child gets of our environment variables."""
    return dict(os.environ.items() - _PERSONAL) | QUIET


def cached(name, key, build):
    """The folder that `build(folder)` filled, built once for each `key` however many tests ask at once."""
    folder = CACHE / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    done = folder / ".complete"
    if not done.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
    return folder


def run_build(*command, cwd=None, env=None):
    """Run one step of a build, and fail with its output."""
    result = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")


def python_for(name, *, project=True):
    """The interpreter of an environment with tests/envs/NAME.txt and the project's dependencies in it.

    The project itself comes from `env_for`, so that every checkout can share the one environment.
    A server that never imports it passes `project=False`.
    """
    pins = ROOT / "tests" / "envs" / f"{name}.txt"
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"] if project else []

    def build(folder):
        uv = (sys.executable, "-m", "uv")
        run_build(*uv, "venv", "--python", sys.executable, folder)
        # Without bytecode, a large library's first import takes longer than a test may wait.
        run_build(*uv, "pip", "install", "--compile-bytecode", "--python", folder, "-r", pins, *needs)

    return cached(f"env-{name}", f"{sys.version_info[:2]}{needs}{pins.read_text()}", build) / "bin" / "python"


def env_for(name, **settings):
    """Environment variables under which `python_for(name)` imports this checkout and `support`."""
    return {
        **inherited(),
        "PATH": os.pathsep.join([str(python_for(name).parent), os.environ["PATH"]]),
        "PYTHONPATH": IMPORT_PATH,
        **{key: str(value) for key, value in settings.items()},
    }
