"""Checks of credentials, which a tape does not hold."""
