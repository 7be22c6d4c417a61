"""Tasks, threads, timers and waits: who belongs to a run, and in what order they went on.

`asyncio` (with its parts `uvloop` and `anyio`), `threads`, `thread_pool`, `greenlet` and `notebooks` are
instrumentors. The other modules hold their wrappers by subject, and `points` is what they are built on.
"""
