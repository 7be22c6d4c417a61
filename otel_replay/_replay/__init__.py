"""Replays one run: gives each call and each read its recorded result."""
