"""The interface for adding a tracing back end: `backends.Backend` and `shapes.read_spans`."""
