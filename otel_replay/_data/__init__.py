"""Plain data and pure functions, which know nothing of runs."""
