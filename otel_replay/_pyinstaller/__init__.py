"""Tells PyInstaller, through an entry point, where the hook beside this file is."""

import os


def hook_folders() -> list[str]:
    """The folders that PyInstaller searches for `hook-otel_replay.py`."""
    return [os.path.dirname(__file__)]
