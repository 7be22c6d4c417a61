# A Collector that writes to Jaeger, both reachable from this machine only.
#   docker compose up
#   OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4317 otel-replay run -- python agent.py
#   otel-replay replay TRACE --from http://localhost:16686 -- python agent.py
services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otelcol/jaeger.yaml]
    environment:
      COLLECTOR_GRPC: 0.0.0.0:4317
      COLLECTOR_HTTP: 0.0.0.0:4318
    volumes:
      - ./jaeger.yaml:/etc/otelcol/jaeger.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports:
      - 127.0.0.1:16686:16686
