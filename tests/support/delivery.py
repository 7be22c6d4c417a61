"""What the tests of delivery share: scripts in fresh processes, and an OTLP receiver that can misbehave."""

import os
import re
import subprocess
import sys
import textwrap

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.provider import Provider, Reply

PRELUDE = """\
import os, random, signal, sys, time, uuid
import otel_replay

@otel_replay.tool
def fetch(size=8):
    return os.urandom(size).hex()

def user_provider(exporter=None, **options):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    if exporter is None and os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    provider = TracerProvider(**options)
    provider.add_span_processor(BatchSpanProcessor(exporter or OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider, provider.get_tracer("app")
"""


def script(folder, source):
    """The command that runs `source`, with `fetch` and `user_provider` defined."""
    path = folder / "program.py"
    path.write_text(PRELUDE + textwrap.dedent(source))
    return [sys.executable, str(path)]


def run(command, status=0, **env):
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=240)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def cli(*args, status=0, **env):
    return run([sys.executable, "-m", "otel_replay", *map(str, args)], status, **env)


def trace_ids(text):
    return re.findall(r"\b[0-9a-f]{32}\b", text)


class Receiver(Provider):
    """Takes OTLP over HTTP, and keeps it in `folder` as files that `source=` reads."""

    def __init__(self, folder):
        super().__init__(self._receive)
        self.folder, self.spans, self.refusing = folder, [], False
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url}
        folder.mkdir()

    def _receive(self, request):
        if self.refusing:
            return Reply(status=500)
        for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        (self.folder / f"{os.urandom(8).hex()}.pb").write_bytes(request.body)
        return Reply()

    def names(self, trace_id):
        return sorted(span.name for span in self.spans if span.trace_id.hex() == trace_id)

    def taped(self):
        """The traces of which some tape arrived."""
        return {s.trace_id.hex() for s in self.spans if any(".tape_" in pair.key for pair in s.attributes)}
