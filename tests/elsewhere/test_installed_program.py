"""A package that a command starts is the program, though it is installed like a library."""

import os

import pytest

from support.envs import IMPORT_PATH
from support.programs import Project


@pytest.mark.parametrize("command", [["python", "-m", "helper"], ["python", "-umhelper"], ["bin/helper"]])
def test_what_its_import_reads_and_prints_replays(tmp_path, command):
    project = Project(tmp_path, PYTHONPATH=os.pathsep.join([IMPORT_PATH, str(tmp_path / "site-packages")]))
    project.write(
        "site-packages/helper/__init__.py", "import os, uuid; print(os.getenv('TONE'), uuid.uuid4())"
    )
    project.write("site-packages/helper/__main__.py", "")
    project.write("site-packages/helper-1.dist-info/METADATA", "Name: helper\nVersion: 1\n")
    project.write(
        "site-packages/helper-1.dist-info/entry_points.txt", "[console_scripts]\nhelper = helper:main\n"
    )
    project.write("bin/helper", f"#!{project.interpreter}\nimport helper\n")
    recorded = project.cli("run", "--", *command, "-m", "other", TONE="dry")
    replayed = project.cli("replay", "last")
    assert "exactly" in replayed.stderr and replayed.stdout == recorded.stdout
