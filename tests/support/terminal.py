"""A person at a terminal."""

import io

import pexpect


def at_terminal(project, args, typed=(), columns=80, **env):
    """What `otel-replay ARGS` showed. `typed` has pairs of a text to wait for and the keys to press then."""
    command = ["-m", "otel_replay", *args]
    settings = project.environ(TERM="xterm", PROMPT_TOOLKIT_NO_CPR=1, **env)
    options = {"dimensions": (40, columns), "encoding": "utf-8", "timeout": 120}
    with pexpect.spawn(project.interpreter, command, cwd=project.folder, env=settings, **options) as terminal:
        terminal.logfile_read = screen = io.StringIO()
        for awaited, keys in typed:
            assert terminal.expect_exact([awaited, pexpect.EOF, pexpect.TIMEOUT]) == 0, screen.getvalue()
            terminal.send(keys)
        assert terminal.expect([pexpect.EOF, pexpect.TIMEOUT]) == 0, screen.getvalue()
    return screen.getvalue()
