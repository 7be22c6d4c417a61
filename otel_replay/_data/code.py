"""Which code made a run, as its tape names it."""

from __future__ import annotations

from dataclasses import dataclass, field

import orjson

from otel_replay.tape import Input, Tape

KIND = "code"


@dataclass(slots=True)
class Code:
    """A program's code at one moment. What is not known is empty, or None."""

    commit: str = ""
    dirty: bool | None = None  # a file that git tracks differed from the commit
    version: str = ""  # the resource's `service.version`
    packages: dict[str, str] = field(default_factory=dict)  # the version of each one in use
    modules: dict[str, str] = field(default_factory=dict)  # a checksum of each of the user's own

    def as_input(self) -> Input:
        """Return it for a tape. Names are not the keys of an object, where one could pass for a secret's."""
        packages, modules = (
            [" ".join(pair) for pair in both.items()] for both in (self.packages, self.modules)
        )
        return Input(KIND, "", orjson.dumps([self.commit, self.dirty, self.version, packages, modules]))


def recorded(tape: Tape) -> Code:
    """Return the code that a tape names, which is empty if it names none."""
    stored = next((found.content for found in reversed(tape.inputs) if found.kind == KIND), b"null")
    try:
        match orjson.loads(stored):
            case [str(commit), bool() | None as dirty, str(version), list(packages), list(modules)]:
                return Code(commit, dirty, version, _pairs(packages), _pairs(modules))
    except orjson.JSONDecodeError:  # a rule of the user's has redacted too much
        pass
    return Code()


def _pairs(texts: list[object]) -> dict[str, str]:
    return dict(text.rpartition(" ")[::2] for text in texts if isinstance(text, str))
