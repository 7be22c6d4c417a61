"""The folder that `run` and `replay` put on the program's PYTHONPATH. It must hold no other module."""
