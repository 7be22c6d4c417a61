"""The functions and classes that `otel_replay` exports."""
