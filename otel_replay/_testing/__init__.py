"""The part of the pytest plugin that is imported only for a marked test."""
