"""Decides where a run begins and ends: at a block, a span or the process."""
