"""The files that a program writes."""
