# OTLP in, Jaeger out. Replay with: otel-replay replay TRACE --from http://localhost:16686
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
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_OTLP:-jaeger:4317}
    tls:
      insecure: true

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_grpc/jaeger]
