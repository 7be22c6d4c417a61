"""Tasks, threads, timers and waits."""
