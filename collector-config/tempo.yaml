# OTLP in, Tempo out. Replay with: otel-replay replay TRACE --from http://localhost:3200
# Tempo stops taking spans of a trace at `max_bytes_per_trace`, 5 MB by default. Raise it for runs with images.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}

processors:
  batch:
    # A span of tape is up to about 200 KB, and a gRPC server refuses a message over 4 MiB whole.
    send_batch_size: 16
    send_batch_max_size: 16

exporters:
  otlp_http/tempo:
    endpoint: ${env:TEMPO_OTLP:-http://tempo:4318}
    headers:
      X-Scope-OrgID: ${env:TEMPO_TENANT:-single-tenant}

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/tempo]
