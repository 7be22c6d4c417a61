"""Refuses the side effects of a replay that its tape does not cover."""
