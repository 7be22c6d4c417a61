"""Gets a run's finished spans to an exporter or the store."""
