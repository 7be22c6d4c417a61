"""What `otel-replay demo` runs: a small agent, and a stand-in for its model."""
