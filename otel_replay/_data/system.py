"""The operating system's own functions, which stay real while a program's tests mock those of `os`."""

import importlib
import os
from typing import TYPE_CHECKING

__all__ = ["native_os"]

if TYPE_CHECKING:
    import os as native_os
else:
    native_os = importlib.import_module(os.name)  # posix or nt, from which `os` takes them
