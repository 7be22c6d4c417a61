"""Reads from a frame's instructions how it ended, or is about to. What it does not recognise is None.

The patterns are those of Python 3.11, the one version that has no `sys.monitoring`.
"""

from __future__ import annotations

import dis
from types import FrameType

_NO_EFFECT = ("PRECALL", "PUSH_NULL", "EXTENDED_ARG")
_EXITS = frozenset({"SystemExit", "exit"})


def stack(top: FrameType | None) -> list[FrameType]:
    """Return the frames from the bottom one up to `top`."""
    found = []
    while top is not None:
        found.append(top)
        top = top.f_back
    return found[::-1]


def is_main_module(frame: FrameType) -> bool:
    """Whether the frame runs the top level of `__main__`."""
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"


def is_program(bottom: FrameType) -> bool:
    """Whether a bottom frame runs the program, and not Python's start-up, a thread or an exit handler."""
    if bottom.f_globals.get("__name__") == "runpy":
        return bottom.f_code.co_name != "<module>"
    return is_main_module(bottom)


def has_returned(frame: FrameType) -> bool:
    """Whether a finished frame ended by returning, and not by an exception."""
    return _last_operation(frame)[0].startswith("RETURN_")


def let_through(frame: FrameType, position: int) -> bool:
    """Whether a frame that was at `position` has done nothing since, or ended by raising the same again."""
    operation = _last_operation(frame)
    return frame.f_lasti == position or operation[0] == "RERAISE" or operation == ("RAISE_VARARGS", 0)


def exits_with_result(frame: FrameType) -> bool:
    """Whether the frame is calling the `main` of `sys.exit(main())` or `raise SystemExit(main())`."""
    if _EXITS.isdisjoint(frame.f_code.co_names):
        return False
    instructions = _instructions(frame)
    call = next((found for found in instructions if found.offset > frame.f_lasti), None)
    if call is None or (call.opname, call.arg) != ("CALL", 1):
        return False
    # A call starts at the same place in the source as the name of what it calls.
    names = [found for found in instructions if found.opcode in dis.hasname and _start(found) == _start(call)]
    return [found.argval for found in names] in (["SystemExit"], ["exit"], ["sys", "exit"])


def is_in_exit(frame: FrameType, position: int) -> bool:
    """Whether the frame is no further than the call that follows `position`, or the `raise` after that."""
    passed = [found.opname for found in _instructions(frame) if position < found.offset <= frame.f_lasti]
    return passed in ([], ["CALL"], ["CALL", "RAISE_VARARGS"])


def plain_exit(frame: FrameType) -> SystemExit | None:
    """Return the exception of a module that ended with `raise SystemExit`, bare or of a constant or name."""
    match _last_instructions(frame, 4):
        case [*_, ("LOAD_NAME", "SystemExit"), ("RAISE_VARARGS", 1)]:
            return SystemExit()
        case [*_, ("LOAD_NAME", "SystemExit"), ("CALL", 0), ("RAISE_VARARGS", 1)]:
            return SystemExit()
        case [("LOAD_NAME", "SystemExit"), load, ("CALL", 1), ("RAISE_VARARGS", 1)]:
            return _exit_with(frame, *load)
    return None


def exit_with_returned(frame: FrameType) -> SystemExit | None:
    """Return an exit with the constant or variable that a finished function returned."""
    match _last_instructions(frame, 2):
        case [load, ("RETURN_VALUE", _)]:
            return _exit_with(frame, *load)
    return None


def _exit_with(frame: FrameType, operation: str, argument: object) -> SystemExit | None:
    if operation == "LOAD_CONST":
        return SystemExit(argument)
    if operation in ("LOAD_NAME", "LOAD_FAST") and isinstance(argument, str) and argument in frame.f_locals:
        return SystemExit(frame.f_locals[argument])
    return None


def _last_operation(frame: FrameType) -> tuple[str, int]:
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return dis.opname[operation], argument


def _last_instructions(frame: FrameType, most: int) -> list[tuple[str, object]]:
    """Return those that the frame certainly ran last, which are none from before a jump's target."""
    last: list[tuple[str, object]] = []
    for found in dis.get_instructions(frame.f_code):
        if found.offset > frame.f_lasti:
            break
        if found.is_jump_target:
            last.clear()
        if found.opname not in _NO_EFFECT:
            last.append((found.opname, found.argval))
    return last[-most:]


def _instructions(frame: FrameType) -> list[dis.Instruction]:
    return [found for found in dis.get_instructions(frame.f_code) if found.opname not in _NO_EFFECT]


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    positions = instruction.positions
    return positions and (positions.lineno, positions.col_offset)
