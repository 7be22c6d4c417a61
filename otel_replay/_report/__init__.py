"""Judges a replay, and says where and why it left its tape."""
