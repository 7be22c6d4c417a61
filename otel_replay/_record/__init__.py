"""Records one run: from its calls and values to redacted spans."""
