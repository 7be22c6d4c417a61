"""`otel-replay demo`, as a newcomer meets it."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.envs import ROOT, run_build

UV = (sys.executable, "-m", "uv")


def check(output):
    [failure] = re.findall(r"run \d+ +FAILED +(.*)", output)
    assert re.findall(r"replay \d +FAILED +(.*)", output) == [failure] * 3
    assert "stand-in" in output and "0 records touched" in output
    assert re.search(r"trace [0-9a-f]{32}", output)


def test_the_demo_replays_its_failure_and_the_commands_that_it_suggests_work(project):
    output = project.sh("otel-replay demo", OTEL_EXPORTER_OTLP_ENDPOINT=project.provider.url).stdout
    check(output)

    show, replay = (re.search(rf"otel-replay {name} .*?(?=  )", output)[0] for name in ("show", "replay"))
    assert "delete_records" in project.sh(show).stdout
    stopped = project.sh(replay, input="p reply\nc\n", status=1)
    assert "delete_records" in stopped.stdout and "exactly" in stopped.stderr
    assert project.provider.requests == []


@pytest.mark.full
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_works_installed_outside_the_checkout(project, tmp_path, route):
    source, env = tmp_path / "source", tmp_path / "env"
    shutil.copytree(
        ROOT / "otel_replay", source / "otel_replay", ignore=shutil.ignore_patterns("__pycache__")
    )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        if (ROOT / file).exists():
            shutil.copy(ROOT / file, source)
    if route == "wheel":
        run_build(*UV, "build", "--wheel", "--python", sys.executable, cwd=source)
        [package] = source.glob("dist/*.whl")
    else:
        commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm all"
        subprocess.run(commit, shell=True, check=True, cwd=source)
        package = f"git+{source.as_uri()}"
    run_build(*UV, "venv", "--python", sys.executable, env)
    run_build(*UV, "pip", "install", "--python", env, package)
    shutil.rmtree(source)
    project.settings |= {"PATH": f"{env / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": None}

    check(project.sh("otel-replay demo").stdout)
    recorded = project.sh("otel-replay run -- python -c 'import lib; print(lib.ask(1))'")
    assert project.sh("otel-replay replay last").stdout == recorded.stdout
