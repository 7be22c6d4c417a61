"""The disk as a replay sees it: the real one, beneath the changes that the replay has made.

`tree` knows where each path is held, `changes` alters that, and `open_files` deals with files that
stay open as a replay begins or ends. `_instrumentors/files` sends the program's calls here.
"""
