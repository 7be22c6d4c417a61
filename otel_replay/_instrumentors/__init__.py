"""One module for each library, with `install(module, patch)`, grouped by subject.

`table` lists them, and `registry` switches them on and off.
"""
