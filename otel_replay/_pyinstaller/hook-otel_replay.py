"""What a frozen program needs of otel-replay and PyInstaller can't see, since it is imported by name."""

from PyInstaller.utils.hooks import collect_entry_point, collect_submodules, copy_metadata

# These serve the command line and pytest, and would pull click and pytest into the bundle.
_LEFT_OUT = ("__main__", "_cli", "_pyinstaller", "_testing", "_viewer", "demo", "pytest_plugin")

hiddenimports = collect_submodules(
    "otel_replay", lambda name: name.partition(".")[2].split(".")[0] not in _LEFT_OUT
)
hiddenimports += [f"opentelemetry.exporter.otlp.proto.{name}.trace_exporter" for name in ("http", "grpc")]
hiddenimports += ["time_machine", "_time_machine"]
datas = copy_metadata("otel-replay")

# OpenTelemetry finds its context and resource detectors by entry point, as we do other packages' plug-ins.
for _group in (
    "opentelemetry_context",
    "opentelemetry_resource_detector",
    "otel_replay.instrumentors",
    "otel_replay.sources",
):
    _datas, _modules = collect_entry_point(_group)
    datas += _datas
    hiddenimports += _modules
