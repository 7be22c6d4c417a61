"""Tasks, threads, timers and waits: who belongs to a run, and in what order they went on.

`asyncio` (with its parts `uvloop` and `anyio`) and `threads` are the instrumentors. The other modules
hold their wrappers by subject, and `points` is what all of those are built on.
"""
