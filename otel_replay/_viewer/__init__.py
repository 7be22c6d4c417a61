"""Runs for people to read. `story` reads a tape as a conversation; the terminal and the page draw it."""
