"""Replays what a process did before its first run, and what its background tasks had loaded since."""
