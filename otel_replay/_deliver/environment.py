"""Reads the standard `OTEL_*` variables that say whether spans are exported, and as which service."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple
from urllib.parse import unquote

from otel_replay._deliver.log import warn_once

Transport = Literal["grpc", "http"]


class OtlpTarget(NamedTuple):
    """Where the environment sends spans. An empty endpoint is the exporter's default."""

    transport: Transport
    endpoint: str


def otlp_target() -> OtlpTarget | None:
    """Return the OTLP exporter that the environment asks for, if any."""
    exporters, endpoint = _variable("OTEL_TRACES_EXPORTER").lower(), _otlp("ENDPOINT")
    wanted = "otlp" in exporters if exporters else bool(endpoint)
    if not wanted or _variable("OTEL_SDK_DISABLED").lower() == "true":
        return None
    # The standard's default is HTTP and this SDK's is gRPC, so users rely on either. The port tells.
    grpc = "grpc" in exporters or endpoint.rstrip("/").endswith(":4317")
    protocol = _otlp("PROTOCOL").lower() or ("grpc" if grpc else "http/protobuf")
    if protocol not in ("grpc", "http/protobuf", "http/json"):
        warn_once("OTEL_EXPORTER_OTLP_PROTOCOL is %r, not grpc or http/protobuf. Using the store.", protocol)
        return None
    return OtlpTarget("grpc" if protocol == "grpc" else "http", endpoint)


def resource() -> dict[str, str]:
    """Return the resource's attributes as the environment gives them, such as the service's name."""
    pairs = (pair.partition("=") for pair in _variable("OTEL_RESOURCE_ATTRIBUTES").split(","))
    found = {key.strip(): unquote(value.strip()) for key, _, value in pairs}
    return found | {"service.name": name} if (name := _variable("OTEL_SERVICE_NAME")) else found


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp(name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")
