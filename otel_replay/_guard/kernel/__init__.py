"""The seal: on Linux, the kernel holds each call of a replayed process that could have a side effect.

The process installs a seccomp filter (`seal`), and the `replay` command answers for each held call
(`supervisor`). What Python's guard has seen and let through is announced first (`notices`), so the
command judges only what native code and child processes do. This prevents accidents and is no sandbox.
"""
