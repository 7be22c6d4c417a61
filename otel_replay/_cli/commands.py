"""What can be told of a command before it runs: whether its Python will load our start-up file."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence

from otel_replay._data.text import line
from otel_replay.errors import UsageError

_PYTHON = r"(?:python|pypy)[\d.]*[tw]?(?:\.exe)?"
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
# They pass the environment on to the command that follows, and do nothing that a replay must not repeat.
_LAUNCHERS = (
    *("uv", "poetry", "pipenv", "pdm", "hatch", "rye", "pixi", "conda", "mamba", "micromamba", "pyenv"),
    *("env", "dotenv", "nice", "nohup", "time", "timeout", "stdbuf", "ddtrace-run"),
)
_ISOLATED = re.compile(
    rf"(?i:\b{_PYTHON})[\"'}}]*(?:\s+(?:-[WX]\s*\S+|-[bBdiOPqRsuvx]+))*\s+-[bBdiOPqRsuvx]*[IES][A-Za-z]*\b"
)
_ELSEWHERE = (
    "docker|podman|kubectl|ssh|sudo|doas|su|systemd-run|make|just|npm|tox|nox|opentelemetry-instrument"
)
_COMMAND_STARTS = r"(?:^|[;&|(`]|\b(?:exec|then|do|else|time|nohup|env)\b)[ \t]*(?:\w+=\S* +)*(?:[\w./]*/)?"
_HAZARDS = (
    (_ISOLATED, "makes Python ignore PYTHONPATH or its start-up files"),
    (re.compile(r"\b(?:env|exec)\s+(?:-i|-c|-|--ignore-environment)(?=\s)"), "clears the environment"),
    (
        re.compile(
            r"(?:\bunset\b[^;&|\n]*\s|-u\s*|--unset[= ])PYTHONPATH\b|\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)\S*"
        ),
        "replaces PYTHONPATH",
    ),
    (
        re.compile(rf"{_COMMAND_STARTS}(?P<shown>{_ELSEWHERE})(?!\S)", re.MULTILINE),
        "may start Python with an environment or start-up file of its own",
    ),
)
_LONGEST_SCRIPT = 1 << 20


def shown(command: Sequence[str]) -> str:
    """Return the command as it would be typed, on one line of limited length."""
    return line(shlex.join(command), 400)


def check_found(command: Sequence[str]) -> None:
    """Raise `UsageError` unless the command's program exists and can be executed."""
    if shutil.which(command[0]):
        return
    if command[0].endswith(".py"):
        raise UsageError(f"{command[0]!r} is not a command. Did you mean: -- python {shown(command)}")
    problem = "is not executable" if os.path.exists(command[0]) else "was not found"
    raise UsageError(f"The command {command[0]!r} {problem}.")


def is_python(command: Sequence[str]) -> bool:
    """Whether the command is Python itself, or a script that Python runs."""
    return _is_python(command[0]) or any(map(_is_python, _interpreter(command[0])[:2]))


def only_launches(command: Sequence[str], python: Sequence[str]) -> bool:
    """Whether `command` does nothing but start the Python process whose command line is `python`."""
    given, taken = ([os.path.basename(word) for word in words] for words in (command, python[1:]))
    return is_python(command) or (given[0] in _LAUNCHERS and given[len(given) - len(taken) :] == taken)


def hazard(command: Sequence[str]) -> str:
    """Why the command's Python would not load our start-up file, as far as its text and scripts show."""
    for text in _texts(command, set()):
        for pattern, effect in _HAZARDS:
            if found := pattern.search(text):
                return f"`{line(found[found.lastgroup or 0], 80)}` {effect}"
    return ""


def is_legible(command: Sequence[str]) -> bool:
    """Whether `hazard` can see how Python is started, which it can't through make, say, or a binary."""
    names = [os.path.basename(word) for word in (command[0], *_interpreter(command[0])[:2])]
    return is_python(command) or any(name in _SHELLS or name in _LAUNCHERS for name in names)


def _texts(command: Sequence[str], seen: set[str]) -> Iterator[str]:
    """The command up to its program's arguments, the shell scripts that it names, and theirs."""
    words = []
    for at, word in enumerate(command):
        if _is_python(word):
            options = _ISOLATED.match(" ".join([os.path.basename(word), *command[at + 1 :]]))
            words.append(options[0] if options else word)
            break
        shell_text = re.fullmatch(r"-\w*c", command[at - 1])
        if " " in word and not (shell_text or os.path.isfile(word) or word.startswith("PYTHONPATH=")):
            continue
        words.append(word)
        yield word
        yield from _script(shutil.which(word) or word, seen)
        if " " in word:
            yield from _scripts(word, seen)
        if word.endswith(".py") or (_interpreter(word) and os.path.basename(word) not in _LAUNCHERS):
            break
    yield " ".join(words) + " "


def _scripts(text: str, seen: set[str], folder: str = "") -> Iterator[str]:
    """Yield the texts of the scripts that the shell code in `text` names."""
    for word in dict.fromkeys(re.findall(r"[\w./+-]+", text)):
        # A script names its neighbour as "$(dirname "$0")/next.sh".
        nearby = (word, os.path.join(folder, word.lstrip("/")))
        yield from _script(next(filter(os.path.isfile, nearby), None) or shutil.which(word) or "", seen)


def _script(path: str, seen: set[str]) -> Iterator[str]:
    """Yield a file's `#!` line and, for a shell script, its text and that of the scripts that it names."""
    name = os.path.basename(path)
    if not os.path.isfile(path) or os.path.realpath(path) in seen or _is_python(name) or name in _LAUNCHERS:
        return
    seen.add(os.path.realpath(path))
    interpreter = _interpreter(path)
    yield " ".join(interpreter) + " "
    if name.endswith((".sh", ".env", ".envrc")) or set(map(os.path.basename, interpreter)) & set(_SHELLS):
        script = re.sub(r"(?m)^[ \t]*#.*|\\\n", " ", _read(path, _LONGEST_SCRIPT))
        yield script
        yield from _scripts(script, seen, os.path.dirname(path))


def _is_python(word: str) -> bool:
    return re.fullmatch(_PYTHON, os.path.basename(word)) is not None


def _interpreter(program: str) -> list[str]:
    """The words of a script's `#!` line."""
    first = _read(shutil.which(program) or program, 512).partition("\n")[0]
    return first[2:].replace("env -S", "env").split() if first.startswith("#!") else []


def _read(path: str, size: int) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""
