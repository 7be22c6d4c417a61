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
from otel_replay.boundary import Call, perform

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


@pytest.mark.parametrize(
    "moving",
    [
        "del propagation._SPAN_KEY",
        "del context._RUNTIME_CONTEXT",
        "Tracer.start_span = lambda self, label: 0",
    ],
)
def test_a_moved_name_of_opentelemetry_switches_span_runs_off_whole(tmp_path, moving):
    done = Program(
        tmp_path,
        f"""
        from opentelemetry import context
        from opentelemetry.sdk.trace import Tracer
        from opentelemetry.trace import propagation
        import otel_replay

        runtime = context._RUNTIME_CONTEXT
        {moving}
        before = Tracer.start_span, dict(vars(runtime))
        otel_replay.instrument()
        print(before == (Tracer.start_span, vars(runtime)))
        """,
    ).python("agent.py")
    assert done.stdout == "True\n", done.stderr
    assert done.stderr.count("each span's run was not recorded") == 1


def test_in_a_frozen_program_the_users_code_is_told_from_libraries_and_the_standard_library(tmp_path):
    done = Program(
        tmp_path,
        """
        import os, sys

        sys.frozen, sys._MEIPASS = True, os.path.abspath("bundle")
        from otel_replay._boundary import callsite

        callsite.claim("shop.tools")
        for module in "__main__ shop.agent langchain httpx._client logging random opentelemetry.sdk".split():
            file = os.path.join(sys._MEIPASS, *module.split(".")) + ".pyc"
            frame = eval("__import__('sys')._getframe()", {"__name__": module, "__file__": file})
            print(callsite.origin(frame).role.name, end=" ")
        """,
    ).python("agent.py")
    assert done.stdout == "USER USER LIBRARY QUIET QUIET RELAY TELEMETRY ", done.stderr


def test_reads_during_an_import_stay_off_the_tape_without_importlibs_private_names(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "stamped.py").write_text("import time\nSTARTED = time.time()\n")
    done = Program(
        tmp_path,
        """
        import importlib.util, sys, time
        import otel_replay._boundary as package

        # Run outside an import, callsite finds neither of the marks that importlib leaves on one.
        spec = importlib.util.find_spec("otel_replay._boundary.callsite")
        callsite = importlib.util.module_from_spec(spec)
        callsite.__name__ = "otel_replay._boundary.callsite"
        spec.loader.exec_module(callsite)
        package.values.imports_under_way = callsite.imports_under_way
        package.values.housekeeping = callsite.housekeeping
        import otel_replay

        sys.path.append("site-packages")
        with otel_replay.record() as run:
            import stamped
            time.time()
        print(callsite._MARKS_IMPORTS, [reads.reader for reads in otel_replay.load(run.trace_id).reads])
        """,
    ).python("agent.py")
    assert done.stdout == "False ['agent:<module>']\n", done.stderr
