"""Keeps what a process does before its first run, and in the background afterwards, for its runs to carry."""
