"""Makes a replay's tasks and threads go on in the recorded order."""
