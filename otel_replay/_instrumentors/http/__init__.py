"""HTTP clients, which also carry the calls to models."""
