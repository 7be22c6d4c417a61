"""An editable install is found through an import hook, which PyInstaller's search of `sys.path` misses."""

from pathlib import Path
from typing import Any


def pre_find_module_path(api: Any) -> None:
    """Search the folder that holds this very copy of the package."""
    api.search_dirs = [str(Path(__file__).parents[3])]
