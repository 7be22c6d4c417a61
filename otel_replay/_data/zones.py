"""The local time zone: naming it for the tape, and moving into a tape's for a replay."""

from __future__ import annotations

import functools
import os
import re
import time

# A zone's name or a POSIX rule. The C library would open anything else as a path.
_ZONE = re.compile(r"(?!/)[\w+\-<>,:/]+(\.\d[\w+\-,:/]*)*", re.ASCII)


def local_zone() -> str:
    """Return the name of the process's time zone, or "" if it has none."""
    return _name(os.environ.get("TZ"), time.tzname, time.timezone)


@functools.lru_cache(maxsize=4)
def _name(variable: str | None, *in_force: object) -> str:
    name = "/etc/localtime" if variable is None else variable.lstrip(":") or "UTC"
    if name.startswith("/"):
        name = os.path.realpath(name).partition("zoneinfo/")[2]
    return name


def utc_offset(at_ns: int) -> int:
    return time.localtime(at_ns // 10**9).tm_gmtoff


def enter_zone(zone: str, offset: int, at_ns: int) -> dict[str, str | None]:
    """Switch the process to that zone, if it is in another. Returns the variable to put back."""
    if zone == local_zone() and offset == utc_offset(at_ns):
        return {}
    before = {"TZ": os.environ.get("TZ")}
    if _ZONE.fullmatch(zone) and not zone.startswith(":"):
        set_zone(zone)
    if offset != utc_offset(at_ns):  # this machine doesn't know the zone
        hours, rest = divmod(abs(offset), 3600)
        east = f"{hours:02}{rest // 60:02}"
        sign, posix = ("+", "-") if offset >= 0 else ("-", "+")
        set_zone(f"<{sign}{east}>{posix}{hours}:{rest // 60:02}:{rest % 60:02}")
    return before


def set_zone(zone: str | None) -> None:
    """Move the process into `zone`, or with None back into the machine's own."""
    if zone is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = zone
    if hasattr(time, "tzset"):
        time.tzset()
