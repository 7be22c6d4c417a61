# OTLP in, a file out. Replay with: otel-replay replay TRACE --from traces.jsonl
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}

processors:
  batch:
    # Short lines let a reader skip most of the file, and hold little of it.
    send_batch_size: 16
    send_batch_max_size: 16

exporters:
  file:
    path: ${env:TRACE_FILE:-traces.jsonl}
    # Without this, the file is emptied each time the Collector starts.
    append: true

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [file]
