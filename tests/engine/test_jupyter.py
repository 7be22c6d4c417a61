"""Recording and replaying in the cells of a real Jupyter kernel, on loopback."""

import json
import os
import sys
import textwrap

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

import otel_replay
from support.envs import ROOT
from support.provider import Provider


@pytest.fixture
def cell(tmp_path):
    """Runs a cell in a new kernel, and returns what it printed. An error or a warning fails the test."""
    spec = tmp_path / "kernels" / "here"
    spec.mkdir(parents=True)
    kernels_own = "ignore:There is no current event loop:DeprecationWarning:tornado.ioloop"
    command = [sys.executable, "-W", kernels_own, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "", "language": "python"}))
    manager = KernelManager(
        kernel_name="here",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(spec.parent)]),
        ip="127.0.0.1",
        connection_file=str(tmp_path / "connection.json"),
    )
    homes = dict.fromkeys(["IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"], str(tmp_path))
    manager.start_kernel(cwd=tmp_path, env=os.environ | homes | {"PYTHONPATH": str(ROOT)})
    client = manager.client()

    def run(source):
        messages = []
        reply = client.execute_interactive(textwrap.dedent(source), timeout=60, output_hook=messages.append)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        streams = [message["content"] for message in messages if message["msg_type"] == "stream"]
        assert [stream["text"] for stream in streams if stream["name"] == "stderr"] == []
        return "".join(stream["text"] for stream in streams)

    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


SETUP = """
import asyncio, os, time, uuid
import httpx
import otel_replay

otel_replay.instrument()
ran = []

@otel_replay.tool
async def look_up(case):
    ran.append(case)
    await asyncio.sleep(0.01)
    return os.urandom(4).hex()

def ask():
    answer = httpx.post(f"{URL}/v1/chat/completions", json={"model": "m", "messages": []}).text
    print(answer, uuid.uuid4(), time.time(), flush=True)
    display("shown")

async def agent():
    print(await asyncio.gather(look_up(1), look_up(2)), flush=True)
    await asyncio.sleep(0.3)  # the kernel's own timers and threads work meanwhile
    await asyncio.to_thread(ask)
"""


def test_cells_record_and_replay_and_the_kernels_own_work_stays_off_the_tape(cell, store):
    with Provider(lambda request: {"id": os.urandom(4).hex()}) as provider:
        cell(f"URL = {provider.url!r}\n{SETUP}")
        for prefix, body, steps in [
            ("", "ask()", ["model"]),
            ("async ", "await agent()", ["tool", "tool", "model"]),
        ]:
            recorded = cell(f"{prefix}with otel_replay.record() as run:\n    {body}")
            tape = otel_replay.load(cell("print(run.trace_id)").strip())
            assert [step.kind for step in tape] == steps and tape.gaps == []
            assert tape.steps[-1].site.endswith(" in ask")
            assert {reads.reader for reads in tape.reads} == {"__main__:ask"}
            assert cell(f"{prefix}with otel_replay.replay(run.trace_id) as player:\n    {body}") == recorded
            assert cell("print(player.report.exact)") == "True\n"
        assert len(provider.requests) == 2

    # Outside every block a call belongs to the kernel process's run, which `uninstrument` ends.
    process = cell("await look_up(3)\nprint(otel_replay.current_trace_id())").strip()
    cell("otel_replay.uninstrument()")
    tape = otel_replay.load(process)
    assert [step.name for step in tape] == ["look_up"] and tape.closed and tape.gaps == []
    assert not {reads.reader.partition(".")[0] for reads in tape.reads} & {
        "IPython",
        "ipykernel",
        "jupyter_client",
    }
    assert cell("await look_up(4)\nprint(ran, otel_replay.current_trace_id())") == "[1, 2, 3, 4] None\n"


@pytest.mark.parametrize(
    ("start", "pause"), [("", ""), ("otel_replay.instrument()", ""), ("", "await asyncio.sleep(0)")]
)
def test_a_run_that_one_cell_opens_goes_on_in_later_cells(cell, start, pause):
    cell(SETUP.replace("otel_replay.instrument()", f"import contextlib\n{start}"))
    cell("stack = contextlib.ExitStack()")

    def cells(opening):
        cell(f"{pause}\n{opening}")
        printed = cell("print(uuid.uuid4(), otel_replay.current_trace_id() == run.trace_id)")
        printed += cell("print(await asyncio.gather(look_up(1), look_up(2)), uuid.uuid4())")
        printed += cell("print(await look_up(3), time.time())")
        cell("await asyncio.sleep(0)\nstack.close()" if not pause else "stack.close()")
        return printed

    recorded = cells("run = stack.enter_context(otel_replay.record())")
    assert "True" in recorded
    assert cells("player = stack.enter_context(otel_replay.replay(run.trace_id))") == recorded
    assert cell("print(player.report.exact, ran)") == "True [1, 2, 3]\n"
    assert cell("await look_up(4)\nprint(ran)") == "[1, 2, 3, 4]\n"
