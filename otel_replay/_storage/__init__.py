"""Where tapes are kept: the local store, files and tracing back ends."""
