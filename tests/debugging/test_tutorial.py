"""docs/tutorial.md, typed in as it stands."""

import doctest
import re
import shutil
import subprocess

from support.envs import ROOT

TRACE = re.compile(r"\b[0-9a-f]{32}\b")


def follow(project, session, traces):
    """Run one command of the page, and check what it shows. `traces` maps the page's ids to real ones."""
    command, _, shown = session.partition("\n")
    typed = "".join(re.findall(r"(?m)^\(Pdb\) (.*\n)", shown))
    for example, real in traces.items():
        command = command.replace(example[:8], real[:8])

    output = project.sh(f"{command} 2>&1; true", input=typed, PYTHONUNBUFFERED="1").stdout

    expected = re.sub(r"(?m)^\(Pdb\) .*\n", "(Pdb) ", shown).replace("...\n", "...")
    same = doctest.OutputChecker().check_output(
        TRACE.sub("ID", expected), TRACE.sub("ID", output), doctest.ELLIPSIS
    )
    assert same, f"$ {command}\n{output}"
    traces.update(zip(TRACE.findall(shown), TRACE.findall(output), strict=False))


def test_the_tutorial_goes_from_a_failed_run_to_a_test_that_fails_without_the_fix(project):
    shutil.copytree(ROOT / "examples/refunds", project.folder, dirs_exist_ok=True)
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text())
    traces = {}

    with project.start(["python", "model.py", "0"], stdout=subprocess.PIPE) as model:
        try:
            project.settings["OPENAI_BASE_URL"] = model.stdout.readline().split()[-1].decode()
            for language, text in blocks:
                if language == "diff":
                    project.edit("agent.py", *(line[1:] for line in text.splitlines()))
                elif language == "python":  # the test, which must pass with no model or key
                    assert text in (project.folder / "test_refund.py").read_text()
                    model.terminate()
                    project.settings["OPENAI_API_KEY"] = None
                elif language == "console":
                    for session in re.split(r"(?m)^\$ ", text)[1:]:
                        follow(project, session, traces)
        finally:
            model.terminate()

    assert len(traces) == 2
    assert (project.folder / "ledger.txt").read_text() == "A-17 49.99\n"
