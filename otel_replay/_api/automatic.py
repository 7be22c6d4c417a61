"""The entry point through which `opentelemetry-instrument` turns recording on."""

from __future__ import annotations

import logging

from otel_replay.errors import UsageError


class Instrumentor:
    """Has the methods of OpenTelemetry's `BaseInstrumentor`, whose package we don't depend on."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        """Name the packages that must be installed first, of which there are none."""
        return ()

    def instrument(self, **options: object) -> None:
        """Start recording. A bad setting is logged, not raised."""
        from otel_replay._api.instrument import instrument

        try:
            instrument(tracer_provider=options.get("tracer_provider"))
        except UsageError as error:  # raising would also stop the instrumentors that come after this one
            logging.getLogger("otel_replay").error("otel-replay is not recording. %s", error)

    def uninstrument(self, **options: object) -> None:
        """Stop recording."""
        from otel_replay._api.instrument import uninstrument

        uninstrument()
