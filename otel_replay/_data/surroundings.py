"""Where a replay is to take files and variables from, and where its own files go."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Files(StrEnum):
    """Which version of the program's own files a replay reads, such as its prompts."""

    CURRENT = "current"
    RECORDED = "recorded"


@dataclass(slots=True)
class Surroundings:
    """The user's choices for one replay."""

    env: Mapping[str, str] = field(default_factory=dict)  # these variables win over the tape's
    files: Files = Files.CURRENT
    keep_files: str = ""  # the absolute path of the folder that gets what the replay wrote, if any
    own_environment: bool = False  # this process's variables win and the tape's fill in, as in a marked test
