"""otel-replay and its peers, each used as its own documentation shows.

`switch` turns a contender's patches on or off, so that one process can time the bare client too.
"""

import os
import pathlib


class Bare:
    def __init__(self, folder, url):
        self.folder = pathlib.Path(folder)
        self.url = url

    def switch(self, on):
        pass

    def tool(self, function):
        return function

    def model(self, function, result_type):
        return function

    def record(self, agent):
        return agent()

    replay = None

    def stored(self):
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        return max(files, key=os.path.getmtime).stat().st_size if files else 0


class OtelReplay(Bare):
    def switch(self, on):
        import otel_replay

        otel_replay.instrument(store=self.folder) if on else otel_replay.uninstrument()

    def tool(self, function):
        import otel_replay

        return otel_replay.tool(function)

    def record(self, agent):
        import otel_replay

        with otel_replay.record("benchmark") as run:
            result = agent()
        self.trace_id = run.trace_id
        return result

    def replay(self, agent):
        import otel_replay

        with otel_replay.replay(self.trace_id) as player:
            result = agent()
        assert player.report.exact, player.report
        return result


class _Exporting(Bare):
    """Sends its spans over OTLP/HTTP, and waits for them to leave."""

    def __init__(self, folder, url):
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        super().__init__(folder, url)
        self.sent = sent = []
        self._encode = encode_spans

        class Exporter(OTLPSpanExporter):
            def export(self, spans):
                sent.extend(spans)
                return super().export(spans)

        self.provider = TracerProvider()
        self.provider.add_span_processor(BatchSpanProcessor(Exporter(f"{url}/v1/traces")))

    def record(self, agent):
        self.sent.clear()
        result = self.run(agent)
        self.provider.force_flush()
        return result

    def stored(self):
        return self._encode(self.sent).ByteSize()


class OtelReplayOtlp(_Exporting):
    tool, run = OtelReplay.tool, OtelReplay.record

    def switch(self, on):
        import otel_replay

        otel_replay.instrument(tracer_provider=self.provider) if on else otel_replay.uninstrument()


class OpenAIInstrumentation(_Exporting):
    def switch(self, on):
        os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
        from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

        patches = OpenAIInstrumentor()
        if on != patches.is_instrumented_by_opentelemetry:
            patches.instrument(tracer_provider=self.provider) if on else patches.uninstrument()

    def run(self, agent):
        return agent()


class MultiAgentObservability(Bare):
    def __init__(self, folder, url):
        import ma_trace

        super().__init__(folder, url)
        self.tracer = ma_trace.configure("benchmark", store=str(folder))

    def tool(self, function):
        return self.tracer.tool("agent")(function)

    def model(self, function, result_type):
        def each(convert):
            return lambda value: list(map(convert, value)) if isinstance(value, list) else convert(value)

        encode = each(lambda result: result.model_dump(mode="json"))
        return self.tracer.llm("agent", encode=encode, decode=each(result_type.model_validate))(function)

    def record(self, agent):
        with self.tracer.episode("benchmark") as episode:
            result = agent()
        self.episode = episode.id
        return result

    def replay(self, agent):
        results = []
        self.tracer.replay(self.episode, lambda: results.append(agent()))
        return results[0]


class AgentRewind(Bare):
    unpatch = staticmethod(lambda: None)

    def switch(self, on):
        import rewind

        if on:
            self.unpatch = rewind.auto_patch()
        else:
            self.unpatch()

    def tool(self, function):
        import rewind

        return rewind.tool(function)

    def record(self, agent):
        import rewind

        (self.folder / "run.rewind").unlink(missing_ok=True)
        with rewind.record(self.folder / "run.rewind"):
            return agent()

    def replay(self, agent):
        import rewind

        with rewind.replay(self.folder / "run.rewind"):
            return agent()


class Vcr(Bare):
    def _play(self, agent, mode):
        import vcr

        with vcr.use_cassette(str(self.folder / "run.yaml"), record_mode=mode):
            return agent()

    def record(self, agent):
        (self.folder / "run.yaml").unlink(missing_ok=True)
        return self._play(agent, "all")

    def replay(self, agent):
        return self._play(agent, "none")


# Each one's class, and what its environment holds besides the clients.
CONTENDERS = {
    "otel-replay": (OtelReplay, []),
    "otel-replay, over OTLP": (OtelReplayOtlp, []),
    "multi-agent-observability": (MultiAgentObservability, ["multi-agent-observability==0.1.1"]),
    "agent-rewind": (AgentRewind, ["agent-rewind==0.8.0"]),
    "vcrpy": (Vcr, ["vcrpy==10.0.0"]),
    "opentelemetry-instrumentation-openai-v2": (
        OpenAIInstrumentation,
        ["opentelemetry-instrumentation-openai-v2==2.4b0", "opentelemetry-util-genai==0.4b0"],
    ),
}
