"""Runs for people to read. `transcript` reads a tape as a conversation; the terminal and the page draw it."""
