"""What a run has printed, without the parts that differ even when it is replayed exactly."""

from __future__ import annotations

import hashlib
import logging
import re
import threading
from collections import deque
from collections.abc import Iterator
from types import FrameType

from otel_replay._boundary import Role, callsite
from otel_replay._codec import SCALARS
from otel_replay._instrumentors.outputs.live import without_display
from otel_replay.tape import Output, OutputKind

LONGEST = 250_000  # characters that are kept as text; a digest covers any more

_LOGGERS = ("logging:", "logging.", "loguru.", "structlog.", "rich.logging:", "rich.console:Console.log")
_OF_EVERY_RECORD = frozenset(vars(logging.LogRecord("", 0, "", 0, "", (), None))) | {"message", "asctime"}
_VARIES = re.compile(r"(?i)otel|trace|span|time|thread|process|pid|host")  # the names of extra fields
# What these draw depends on the real clock.
_DISPLAYS = ("tqdm", "rich.live", "_pytest", "aider.waiting")
_PRINTS_ABOVE_A_BAR = "tqdm.std:tqdm.write"
# On replay these show what was shown inside a step, where nothing counts: a prompt, a command's screen.
_SHOWN_FOR_A_STEP = tuple(
    f"otel_replay._instrumentors.{module}:"
    for module in ("runtime.input", "runtime.prompt_toolkit", "processes.pexpect")
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,]*(?:Z|[+-]\d\d:?\d\d)?|\[?\d\d:\d\d:\d\d[\d.,]*]?")
_INCIDENTAL = re.compile(
    r"\x1b\[[0-9;]*m"  # colours, which a terminal gets and a pipe does not
    r'|^  File ".*", line \d+.*\n(?:    .*\n)*'  # a traceback's frames: a replayed error has others
    r"|^To replay this run: .*\n",
    re.MULTILINE,
)


class Printed:
    """Collects one run's standard output."""

    def __init__(self) -> None:
        self._new: deque[str] = deque()
        self._new_length = 0
        self._unfinished_line = ""
        self._text = ""
        self._length = 0
        self._digest = hashlib.sha256()
        self._busy = threading.Lock()

    def add(self, text: str, writer: FrameType | None) -> None:
        """Add `text`, which the frame `writer` wrote, as far as it is the program's own."""
        text = _programs_part(without_display(text, writer), writer)
        self._new.append(text)
        self._new_length += len(text) + 1
        # Without waiting, since a signal handler may print in the middle of this.
        if self._new_length > LONGEST and self._busy.acquire(blocking=False):
            try:
                self._take_new(whole_lines=True)
            finally:
                self._busy.release()

    def outputs(self) -> Iterator[Output]:
        """Give the text. If it is too long, give its first lines and a digest of it all."""
        self._take_new(whole_lines=False)
        text = self._text
        if self._length > LONGEST:
            # Half of a secret would get past the redactor, so the cut is at the end of a line.
            text = text[: text.rfind("\n") + 1]
            text += f"({self._length:,} characters in all, with the digest {self._digest.hexdigest()[:16]})"
        yield Output(OutputKind.STDOUT, "", text)

    def _take_new(self, whole_lines: bool) -> None:
        """Move what has been added into the text and the digest."""
        self._new_length = 0
        text = "".join([self._unfinished_line, *(self._new.popleft() for _ in range(len(self._new)))])
        end = (whole_lines and text.rfind("\n") + 1) or len(text)
        self._unfinished_line = text[end:]
        data = _INCIDENTAL.sub("", text[:end]).encode(errors="backslashreplace")
        self._digest.update(data)
        text = data.decode()
        self._length += len(text)
        self._text += text[: LONGEST - len(self._text)]


def _programs_part(text: str, frame: FrameType | None) -> str:
    """Return what counts of `text`, going by the frames between its writer and the user's code.

    A log line counts as its record, and only if the user's code logged it: a library has other things to
    log when its calls are answered from a tape.
    """
    record, logged = None, False
    while frame is not None:
        origin = callsite.origin(frame)
        if origin.role is Role.USER:
            if logged or origin.code.co_name != "write":  # that one is a stream of the user's own
                break
        elif origin.name.startswith(_SHOWN_FOR_A_STEP):
            return ""
        elif origin.name.startswith(_LOGGERS):
            logged, record = True, record or _record(frame, text)
        elif origin.package != "otel_replay" and (logged or _on_its_own_account(origin, frame)):
            return ""
        frame = frame.f_back
    if not logged:
        return text
    return " ".join(_TIME.sub("", _INCIDENTAL.sub("", record or text)).split()) + "\n" if frame else ""


def _on_its_own_account(origin: callsite.Origin, frame: FrameType) -> bool:
    """Tell whether a library's frame is telemetry, a debugger, a display of progress or an import."""
    if origin.code.co_name == "<module>":
        return callsite.housekeeping(frame)
    return origin.serves_process or (origin.name.startswith(_DISPLAYS) and origin.name != _PRINTS_ABOVE_A_BAR)


def _record(frame: FrameType, text: str) -> str | None:
    """If `frame` is a handler that emits a record as `text`, return its level, message and extra fields."""
    record = frame.f_locals.get("record") if frame.f_code.co_name == "emit" else None
    if isinstance(record, logging.LogRecord):
        extra = {name: value for name, value in vars(record).items() if name not in _OF_EVERY_RECORD}
        words = [record.levelname, vars(record).get("message") or record.getMessage()]
    elif isinstance(record, dict) and "extra" in record:  # loguru's
        extra, words = record["extra"], [record["level"].name, record["message"]]
    else:
        return None
    plain = {
        name: value for name, value in extra.items() if type(value) in SCALARS and not _VARIES.search(name)
    }
    return " ".join([*words, *(f"{name}={value}" for name, value in plain.items() if str(value) in text)])
