"""The programs of real servers. Those that are built or fetched are cached outside the checkout."""

import shutil
from pathlib import Path

import pytest

from support.envs import ROOT, cached, run_build

BUILDER = "go.opentelemetry.io/collector/cmd/builder@v0.165.0"
# Jaeger's Go module stays at v1: this is the commit released as v2.12.0.
JAEGER = "github.com/jaegertracing/jaeger/cmd/jaeger@v1.75.0"
ZIPKIN = "io.zipkin:zipkin-server:3.5.1:jar:exec"
GO = {"CGO_ENABLED": "0"}


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program} on PATH")


def collector_binary():
    require("go")
    manifest = ROOT / "collector-config" / "builder.yaml"

    def build(folder):
        run_build("go", "run", BUILDER, "--config", manifest, cwd=folder, env=GO)

    return cached("collector", BUILDER + manifest.read_text(), build) / "build" / "otelcol"


def jaeger_binary():
    require("go")

    def build(folder):
        run_build("go", "mod", "init", "scratch", cwd=folder)
        run_build("go", "get", "-tool", JAEGER, cwd=folder)
        run_build("go", "build", "-ldflags=-s -w", "-o", "jaeger", JAEGER.split("@")[0], cwd=folder, env=GO)

    return cached("jaeger", JAEGER, build) / "jaeger"


def zipkin_jar():
    require("java", "mvn")

    def build(folder):
        run_build("mvn", "-B", "dependency:copy", f"-Dartifact={ZIPKIN}", "-DoutputDirectory=.", cwd=folder)

    return next(cached("zipkin", ZIPKIN, build).glob("*.jar"))


def postgres_programs():
    """The folder of PostgreSQL's server programs, which Debian keeps off PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("PostgreSQL is not installed")
    return Path(found[-1]).parent
