# file.yaml with the redaction processor, which masks every attribute but those of the tape.
# The tape is compressed, so these patterns could only damage it. otel-replay redacts it in the application.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}

processors:
  redaction:
    allow_all_keys: true
    ignored_key_patterns:
      - ^otel_replay\.
    blocked_values:
      - "[A-Za-z0-9+/_-]{40,}" # a long token
      - "4[0-9]{12}(?:[0-9]{3})?" # a card number
  batch:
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
      processors: [redaction, batch]
      exporters: [file]
