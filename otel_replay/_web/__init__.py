"""Incoming web requests: keeping one with its run, and sending it again."""
