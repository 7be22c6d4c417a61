"""Real servers on free loopback ports, with their telemetry off. Each is a context manager.

with collector(tmp_path) as otel:
    run_agent(env=otel.exporter_env())
# The Collector has stopped, so otel.file is whole.
"""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.builds import collector_binary, jaeger_binary, postgres_programs, zipkin_jar
from support.envs import QUIET, ROOT, python_for

CONFIGS = ROOT / "collector-config"


@dataclass
class Server:
    url: str = ""  # for queries
    http: str = ""  # takes OTLP over HTTP
    grpc: str = ""  # takes OTLP over gRPC
    file: Path | None = None

    def exporter_env(self, protocol="http/protobuf"):
        endpoint = self.grpc if protocol == "grpc" else self.http
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}


def free_addresses(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in sockets]


@contextmanager
def running(command, folder, ready, env=None):
    """Run `command` for the length of the block, which starts once each address or URL in `ready` answers."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "server.log"
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=inherited | QUIET | (env or {}), stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 600
        while not all(map(_answers, ready)):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _answers(address):
    try:
        if "://" in address:
            urllib.request.urlopen(address, timeout=30).close()
        else:
            socket.create_connection(tuple(address.split(":"))).close()
    except OSError:
        return False
    return True


@contextmanager
def collector(folder, config="file.yaml", overrides=None, **settings):
    """A Collector with one of collector-config's files, `overrides` merged over it, and `settings` set."""
    grpc, http = free_addresses(2)
    file = folder / "traces.jsonl"
    command = [collector_binary(), f"--config={CONFIGS / config}"]
    if overrides:
        command.append(f"--config=yaml:{json.dumps(overrides)}")
    env = {"COLLECTOR_GRPC": grpc, "COLLECTOR_HTTP": http, "TRACE_FILE": str(file)} | settings
    with running(command, folder, [grpc, http], env):
        yield Server(http=f"http://{http}", grpc=f"http://{grpc}", file=file)


@contextmanager
def jaeger(folder):
    grpc, http, query, query_grpc = free_addresses(4)
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": grpc}, "http": {"endpoint": http}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 10_000}}}},
            "jaeger_query": {
                "storage": {"traces": "memory"},
                "http": {"endpoint": query},
                "grpc": {"endpoint": query_grpc},
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
        },
    }
    command = [jaeger_binary(), f"--config=yaml:{json.dumps(config)}"]
    # Jaeger traces its own queries, to the default OTLP port unless told otherwise.
    env = {"OTEL_TRACES_SAMPLER": "always_off", "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{grpc}"}
    with running(command, folder, [grpc, http, query], env):
        yield Server(url=f"http://{query}", http=f"http://{http}", grpc=f"http://{grpc}")


@contextmanager
def zipkin(folder):
    """Zipkin takes its own format only, at /api/v2/spans."""
    [address] = free_addresses(1)
    host, port = address.split(":")
    listen = [f"--armeria.ports[0].ip={host}", f"--armeria.ports[0].port={port}"]
    command = ["java", "-XX:TieredStopAtLevel=1", "-jar", zipkin_jar(), *listen]
    command.append("--armeria.ports[0].protocols[0]=http")
    with running(command, folder, [f"http://{address}/health"]):
        yield Server(url=f"http://{address}")


# No setting keeps Phoenix's gRPC port off the other interfaces, so it is not started.
_PHOENIX = """
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main

async def stay_off(self): pass
GrpcServer.__aenter__ = stay_off
main()
"""


@contextmanager
def phoenix(folder):
    [address] = free_addresses(1)
    host, port = address.split(":")
    env = {
        "PHOENIX_HOST": host,
        "PHOENIX_PORT": port,
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    }
    command = [python_for("phoenix", project=False), "-c", _PHOENIX, "serve"]
    with running(command, folder, [f"http://{address}/healthz"], env):
        yield Server(url=f"http://{address}", http=f"http://{address}")


@contextmanager
def mlflow(folder):
    """Spans sent to it need the header `x-mlflow-experiment-id: 0`."""
    [address] = free_addresses(1)
    host, port = address.split(":")
    command = [python_for("mlflow", project=False), "-m", "mlflow", "server", "--workers=1"]
    command += [f"--host={host}", f"--port={port}", "--backend-store-uri=sqlite:///mlflow.db"]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    with running(command, folder, [f"http://{address}/health"], env):
        yield Server(url=f"http://{address}", http=f"http://{address}")


@contextmanager
def postgres_cluster():
    """A new PostgreSQL cluster, as a context manager that runs it and gives its URL."""
    tools = postgres_programs()
    host, port = free_addresses(1)[0].split(":")
    # PostgreSQL won't run as root, and another user can't enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(tool, *args):
            command = [tools / tool, "-D", f"{folder}/data", *args]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=120)

        @contextmanager
        def started():
            run("pg_ctl", "start", "-w", "-l", f"{folder}/log", "-o", f"-h {host} -p {port} -k {folder} -F")
            try:
                yield f"postgresql://agent@{host}:{port}/postgres"
            finally:
                run("pg_ctl", "stop", "-m", "fast")

        run("initdb", "-U", "agent", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        yield started
