import pytest

import otel_replay
from otel_replay import errors
from support.programs import Program


def test_an_instrumentor_can_be_left_out(tmp_path):
    done = Program(
        tmp_path,
        """
        import random, uuid
        import otel_replay

        otel_replay.instrument(exclude="uuid")
        with otel_replay.record() as run:
            uuid.uuid4(), random.random()
        print([reads.kind for reads in otel_replay.load(run.trace_id).reads])
        """,
    ).python("agent.py")
    assert done.stdout == "['random']\n", done.stderr


def test_an_unknown_instrumentor_is_named_with_the_choices():
    with pytest.raises(errors.UsageError, match=r"'htpx'.*httpx"):
        otel_replay.instrument(exclude=["htpx"])


def test_instrument_imports_no_client_grpc_or_test_runner(tmp_path):
    done = Program(
        tmp_path,
        """
        import sys
        import otel_replay

        otel_replay.instrument()
        otel_replay.tool(lambda: 1)()
        heavy = "openai anthropic httpx httpx2 requests urllib3 aiohttp grpc pytest numpy pydantic rich"
        print([name for name in heavy.split() if name in sys.modules])
        """,
    ).python("agent.py")
    assert done.stdout == "[]\n", done.stderr


PLUGIN = """
from otel_replay._boundary import Call, perform

def install(module, patch):
    def lookup(wrapped, instance, args, kwargs):
        return perform(Call("dns", args[0], read_only=True), lambda: wrapped(*args, **kwargs))

    patch.wrap(module, "lookup", lookup)
"""


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    metadata = tmp_path / "plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[otel_replay.instrumentors]\nresolver = plugin\n")
    return Program(tmp_path, "def main():\n    import resolver\n    return resolver.find('host')\n")


def test_an_entry_point_adds_an_instrumentor(agent, tmp_path):
    source = "import os\nlookup = lambda name: os.urandom(4)\nfind = lambda name: lookup(name)\n"
    (tmp_path / "resolver.py").write_text(source)
    recorded = agent.record()
    assert agent.replay() == recorded


def test_a_moved_seam_disables_one_instrumentor_and_the_tape_notes_it(agent, tmp_path):
    (tmp_path / "resolver.py").write_text("find = lambda name: name\n")
    assert agent.record() == "'host'"
    assert agent.replay(exact=False) == "'host'"
    assert agent.stderr.count("resolver was not recorded") == 2  # the warning, and the report
