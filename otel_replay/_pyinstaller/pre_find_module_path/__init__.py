"""PyInstaller looks in a folder of this name for hooks that say where a package is."""
